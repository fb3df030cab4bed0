// Direct convolutions and linear layers of 8-bit integers. A linear layer's rows are the pixels of one line.
#include <cstring>

#include "engines/cpu/conv/integer_weights.h"
#include "engines/cpu/conv/phases.h"
#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/gemm/layer_kernel.h"

namespace treadle::cpu {
namespace {

// The runs follow it in memory. `sizes` counts words as its channels.
struct IntegerPlan {
  ConvolutionSizes sizes;
  Region stored;
  Phase phase;
  int64_t group_channels;
  bool copies_input;
  // In elements. The first is that of dense pixels too, and the second 0 for them.
  int64_t input_pitch;
  int64_t output_pitch;
};

class IntegerLayerKernel : public LayerKernel, public ViewTaker {
 public:
  IntegerLayerKernel(const Node& node, InstructionSet set)
      : LayerKernel(node, set, Requantizes::in_registers), kernels_(set), weights_(node, kernels_.functions) {
    const Type& input = node.input(layer_input::x)->type;
    const Type& weights = node.input(layer_input::weights)->type;
    const int64_t channels = weights.dim(1 - Layer::of(node).weight_column_axis()).value();
    if (node.op() == fused_convolution) {
      settings_.emplace(node.attributes);
      groups_ = node.attributes.integer("group");
      is_input_plain_ = node.input(layer_input::x)->format.is_plain();
      const bool may_copy = is_input_plain_ || channels % word_bytes != 0 || may_read_padding(node, *settings_);
      if (may_copy)
        copy_bound_ = bound_read_pixels(node, *settings_, false) * (groups_ * round_up(channels, word_bytes));
    } else if (input.has_rank && channels % word_bytes != 0) {
      copy_bound_ = product(std::span(input.shape).first(input.rank() - 1)) * round_up(channels, word_bytes);
    }
  }

  WorkspaceBound workspace_bound() const override { return {copy_bound_, integer_workspace_bytes(weights_.depth())}; }

  bool takes(const Node& node, const Pitches& pitches) const override {
    const int64_t pitch = pitches.input(layer_input::x);
    return (pitch == 0 || (!is_input_plain_ && pitch % word_bytes == 0)) && epilogue_takes(node, pitches);
  }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(layer_input::x);
    WindowAxes axes;
    if (settings_) {
      axes = all_axes(settings_->place(x.shape.subspan(2), tiling.input(layer_input::weights).shape.subspan(2)));
    } else {
      axes.back().input = axes.back().output = x.size(0, x.rank() - 1);
    }
    const int64_t channels = x.dim(settings_ ? 1 : -1) / groups_;
    // The sums of the weights are those of all taps.
    const PhasePlanner planner(axes, WindowKind::direct_with_all_taps, settings_ ? x.dim(0) : 1,
                               groups_ * divide_up(channels, word_bytes), groups_ * weights_.group_columns(), groups_);
    auto& plan = tiling.parameters<IntegerPlan>(planner.sizes().taps() * sizeof(Run));
    plan.sizes = planner.sizes();
    plan.group_channels = channels;
    plan.stored = planner.read_region();
    plan.copies_input = is_input_plain_ || channels % word_bytes != 0 || plan.sizes.reaches_outside(plan.stored);
    if (!plan.copies_input) plan.stored = plan.sizes.whole_input();
    const Pitches& pitches = pitches_of(tiling);
    plan.input_pitch = pitches.input(layer_input::x, groups_ * channels);
    plan.output_pitch = pitches.output(0);
    planner.plan(plan.stored, &plan.phase, reinterpret_cast<Run*>(&plan + 1),
                 plan.copies_input ? 0 : pitches.input(layer_input::x) / word_bytes, plan.output_pitch);
    tiling.set_workspace(plan.copies_input ? plan.sizes.elements_of(plan.stored) * word_bytes : 0,
                         integer_workspace_bytes(weights_.depth()));
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    const IntegerPlan& plan = *args.plan;
    if (plan.copies_input) copy_input(args, launch.threads());
    const int64_t work =
        plan.sizes.batch * plan.sizes.output_pixels() * packed_size(weights_.depth() + 1, weights_.group_columns());
    for_each_group(groups_, work, launch.threads(), [&](int64_t group, const GemmShare& share, int thread) {
      multiply_group(launch, group, share, thread);
    });
  }

 private:
  using Args = LayerArgs<IntegerPlan>;

  void multiply_group(const Launch& launch, int64_t group, const GemmShare& share, int thread) const {
    const auto& args = launch.args<Args>();
    const IntegerPlan& plan = *args.plan;
    const int64_t first = group * weights_.group_columns();
    std::byte* const workspace = launch.thread_workspace(args.thread_workspaces, thread);
    const IntegerOperands integers{&kernels_,
                                   input_dtype(),
                                   input_zero_point(args),
                                   integer_columns(args, weights_.sums()).from(first),
                                   &weights_.survey(group),
                                   workspace,
                                   launch.thread_workspace(workspace, 1) - workspace};
    Gemm gemm{.kernel = kernels_.fastest,
              .input = word_at(plan.copies_input ? args.workspace : args.x, group * (plan.sizes.channels / groups_)),
              .weights = weights_.panels(args.weights, group),
              .epilogue = epilogue(args, {}, plan.output_pitch),
              .output_offset = first,
              .row_axes = plan.phase.row_axes,
              .runs = std::span(reinterpret_cast<const Run*>(&plan + 1), plan.phase.run_count),
              .run_length = plan.phase.run_length,
              .columns = weights_.group_columns(),
              .panel_stride = weights_.depth() * panel_width,
              .integers = &integers};
    gemm.epilogue.bias = word_at(gemm.epilogue.bias, first);
    multiply(gemm, share);
  }

  // Stores the region that is read, channels last. The zero point stands outside the image, and fills each group's
  // channels up to whole words.
  void copy_input(const Args& args, const Threads& threads) const {
    const IntegerPlan& plan = *args.plan;
    const auto zero_point = static_cast<uint8_t>(input_zero_point(args));
    const auto* const x = static_cast<const uint8_t*>(args.x);
    const int64_t channels = plan.group_channels;
    const int64_t padded = round_up(channels, word_bytes);
    for_each_stretch(
        plan.sizes, plan.stored, plan.sizes.channels, threads, [&](int64_t pixel, int64_t count, int64_t source) {
          uint8_t* target = reinterpret_cast<uint8_t*>(args.workspace) + pixel * groups_ * padded;
          if (source >= 0 && is_input_plain_) {
            const int64_t plane = plan.sizes.input_pixels();
            kernels_.functions.interleave_planes(x + source / plane * plane * channels + source % plane, plane,
                                                 channels, count, zero_point, reinterpret_cast<Word*>(target));
          } else if (source >= 0 && channels == padded && plan.input_pitch == groups_ * channels) {
            std::memcpy(target, x + source * groups_ * channels, count * groups_ * channels);
          } else {
            std::memset(target, zero_point, count * groups_ * padded);
            for (int64_t index = source; index < source + count && source >= 0; ++index) {
              for (int64_t group = 0; group < groups_; ++group, target += padded)
                std::memcpy(target, x + index * plan.input_pitch + group * channels, channels);
            }
          }
        });
  }

  IntegerKernels kernels_;
  IntegerWeights weights_;
  // Empty for a linear layer.
  std::optional<WindowSettings> settings_;
  int64_t groups_ = 1;
  bool is_input_plain_ = false;
  Dim copy_bound_ = 0;
};

Verdict check_integer_linear(const Node& node) { return check_layer_formats(node, {}, panel_format(node), {}); }

Verdict check_integer_convolution(const Node& node) {
  const Value& weights = *node.input(layer_input::weights);
  if (!weights.type.is_static() || weights.type.rank() < 3) return Verdict::no("needs constant weights");
  const StorageFormat image = StorageFormat::channels_last(weights.type.rank());
  // A picture's few planes are interleaved while it is padded.
  const int64_t channels = weights.type.dim(1).value();
  const bool is_picture = node.input(layer_input::x)->format.is_plain() && node.attributes.integer("group") == 1 &&
                          channels >= 1 && channels <= word_bytes;
  const bool is_packed = !weights.format.is_plain() && !is_depthwise(node);
  return check_layer_formats(node, is_picture ? StorageFormat() : image,
                             is_packed ? panel_format(node) : StorageFormat(), image);
}

}  // namespace

void add_integer_layer_kernels(KernelTable& table) {
  constexpr DTypeSet inputs = DType::int8 | DType::uint8;
  table.push_back({std::string(fused_linear), inputs, check_integer_linear, build_kernel<IntegerLayerKernel>});
  table.push_back(
      {std::string(fused_convolution), inputs, check_integer_convolution, build_kernel<IntegerLayerKernel>});
}

}  // namespace treadle::cpu
