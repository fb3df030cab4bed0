// Direct convolution of float32, and its transpose. What is plain, or needs padding, passes through the workspace.
#include "engines/cpu/conv/phases.h"
#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/gemm/layer_kernel.h"
#include "engines/cpu/movement/copier.h"
#include "engines/cpu/part.h"

namespace treadle::cpu {
namespace {

// The taps along the last axis of a transposed convolution, if each gives a pixel of its own and the filters do not
// fill their panels; else 1. Those pixels are computed as one, whose filters are so many times as many.
int64_t joined_taps(const Node& node) {
  const Type& weights = node.input(1)->type;
  const Attributes& attributes = node.attributes;
  if (!is_transposed_convolution(node) || !weights.is_static() || attributes.integer("group") != 1 ||
      weights.dim(1).value() % panel_width == 0 || weights.dim(1).value() > 2 * panel_width) {
    return 1;
  }
  const WindowSettings settings(attributes);
  const int64_t axis = weights.rank() - 3;
  const Type& input = node.input(0)->type;
  const Type& output = node.output()->type;
  const int64_t taps = weights.dim(-1).value();
  // From the attributes, since a rewrite may restate the input's size, and the answer must be the same at load.
  const Integers& extra = attributes.integers("output_padding");
  const bool tiles_output = input.has_rank && output.has_rank && attributes.integers("output_shape").empty() &&
                            settings.pad_end(axis) == 0 && (extra.empty() || extra.back() == 0);
  return tiles_output && settings.stride(axis) == taps && settings.dilation(axis) == 1 && settings.pad_begin(axis) == 0
             ? std::max<int64_t>(taps, 1)
             : 1;
}

// The phases, and then their runs, follow it in memory.
struct ConvolutionPlan {
  ConvolutionSizes sizes;
  // What the products read as their image.
  Region stored;
  bool copies_input;
  bool copies_output;
  // In floats. The copy of the input comes first in the workspace.
  int64_t output_copy_offset;
  int64_t weights_copy_offset;
  int64_t phase_count;
  WindowAxis height;
  // The first is that of dense pixels too, and the second 0 for them.
  int64_t input_pitch;
  int64_t output_pitch;

  const Phase* phases() const { return reinterpret_cast<const Phase*>(this + 1); }
  const Run* runs() const { return reinterpret_cast<const Run*>(phases() + phase_count); }
  int64_t group_filters() const { return sizes.filters / sizes.groups; }
  int64_t depth() const { return sizes.taps() * (sizes.channels / sizes.groups); }
};

class ConvolutionKernel : public LayerKernel, public ViewTaker, public BandKernel {
 public:
  ConvolutionKernel(const Node& node, InstructionSet set)
      : LayerKernel(node, set),
        set_(set),
        micro_kernel_(find_micro_kernel(set, DType::float32, DType::float32)),
        copier_(node, set),
        settings_(node.attributes),
        groups_(node.attributes.integer("group")),
        joined_taps_(node.input(1)->format.is_plain() ? joined_taps(node) : 1),
        is_transposed_(is_transposed_convolution(node)),
        is_input_plain_(node.input(0)->format.is_plain()),
        is_output_plain_(node.output()->format.is_plain()),
        are_weights_plain_(node.input(1)->format.is_plain()) {
    // Groups that share a panel have no packed storage format.
    if (const Value& weights = *node.input(1); are_weights_plain_ && joined_taps_ == 1 && weights.is_constant()) {
      const WeightSizes sizes = sizes_of(weights.constant());
      panels_.resize(groups_ * packed_size(sizes.taps * sizes.channels, sizes.filters));
      pack_weights(weights.constant(), panels_.data(), Threads(1));
      are_weights_plain_ = false;
    }
    workspace_bound_ = bound_floats(node) * word_bytes;
  }

  // The taps of a row of the window are one run only between dense pixels, and the runs decide how a sum is cut.
  bool takes(const Node& node, const Pitches& pitches) const override {
    const bool reads_pixels = !is_input_plain_ && (groups_ > 1 || node.input(1)->type.dim(-1) == 1);
    return (reads_pixels || pitches.input(layer_input::x) == 0) &&
           (pitches.output(0) == 0 || (!is_output_plain_ && joined_taps_ == 1)) && epilogue_takes(node, pitches);
  }

  bool has_bands(const Node& node) const override { return convolves_float_images(node) && !are_weights_plain_; }

  BandGeometry band_geometry(const Launch& launch) const override {
    const ConvolutionPlan& plan = *launch.args<Args>().plan;
    return {.height = plan.height, .needs_whole_input = plan.copies_input};
  }

  void start_bands(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    if (args.plan->copies_input)
      copy_input(*args.plan, static_cast<const float*>(args.x), reinterpret_cast<float*>(args.workspace),
                 launch.threads());
  }

  void launch_band(const Launch& launch, const Band& band) const override {
    const auto& args = launch.args<Args>();
    const ConvolutionPlan& plan = *args.plan;
    const void* input = plan.copies_input ? args.workspace : band.input != nullptr ? band.input : args.x;
    const GemmOperands operands{plan, static_cast<const float*>(input), weights_of(args),
                                epilogue(args, band, plan.output_pitch)};
    for (int64_t group = 0; group < groups_; ++group) {
      for (const Phase& phase : std::span(plan.phases(), plan.phase_count)) {
        Gemm gemm = gemm_of(operands, group, phase);
        auto& [images, planes, rows, pixels] = gemm.row_axes;
        const int64_t skipped = std::max<int64_t>(band.rows.begin - phase.first_row, 0);
        rows.count = std::max<int64_t>(std::min(band.rows.end - phase.first_row, rows.count) - skipped, 0);
        images.count = 1;
        gemm.input = word_at(gemm.input, band.image * images.input_stride + skipped * rows.input_stride);
        gemm.output_offset += band.image * images.output_stride + skipped * rows.output_stride;
        multiply(gemm, Threads(1));
      }
    }
  }

  WorkspaceBound workspace_bound() const override { return {.shared = workspace_bound_}; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    const auto image = x.shape.subspan(2);
    const auto kernel = tiling.input(1).shape.subspan(2);
    Window window = is_transposed_ ? settings_.place_transposed(image, kernel) : settings_.place(image, kernel);
    if (joined_taps_ > 1) window.back() = {.input = x.dim(-1), .output = x.dim(-1)};
    const WindowAxes axes = all_axes(window);
    const int64_t filters = tiling.output(0).dim(1) * joined_taps_;
    // Copying a float takes as long as this many multiply-adds. A plain image is copied anyway.
    const double copy_work = is_input_plain_ ? 0 : 16;
    const WindowKind kind =
        is_transposed_
            ? WindowKind::transposed
            : choose_direct_kind(axes, copy_work / static_cast<double>(filters) * static_cast<double>(groups_));
    const PhasePlanner planner(axes, kind, x.dim(0), x.dim(1), filters, groups_);
    const ConvolutionSizes& sizes = planner.sizes();
    auto& plan = tiling.parameters<ConvolutionPlan>(planner.phase_count() * sizeof(Phase) +
                                                    planner.max_run_count() * sizeof(Run));
    plan.sizes = sizes;
    plan.phase_count = planner.phase_count();
    plan.stored = planner.read_region();
    plan.copies_input =
        (is_input_plain_ && sizes.channels > 1 && sizes.input_pixels() > 1) || sizes.reaches_outside(plan.stored);
    plan.copies_output = is_output_plain_ && sizes.filters > joined_taps_ && sizes.output_pixels() * joined_taps_ > 1;
    if (!plan.copies_input) plan.stored = sizes.whole_input();
    auto* phases = reinterpret_cast<Phase*>(&plan + 1);
    const Pitches& pitches = pitches_of(tiling);
    plan.height = axes[1];
    plan.input_pitch = pitches.input(layer_input::x, sizes.channels);
    plan.output_pitch = pitches.output(0);
    planner.plan(plan.stored, phases, reinterpret_cast<Run*>(phases + plan.phase_count),
                 plan.copies_input ? 0 : pitches.input(layer_input::x), plan.output_pitch);

    plan.output_copy_offset = plan.copies_input ? round_up(sizes.elements_of(plan.stored), panel_width) : 0;
    plan.weights_copy_offset =
        plan.output_copy_offset + (plan.copies_output ? round_up(tiling.output(0).size(), panel_width) : 0);
    const int64_t weight_floats =
        are_weights_plain_ ? groups_ * packed_size(plan.depth() + 1, plan.group_filters()) : 0;
    tiling.set_workspace((plan.weights_copy_offset + weight_floats) * word_bytes);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    const ConvolutionPlan& plan = *args.plan;
    const Threads& threads = launch.threads();
    auto* const workspace = reinterpret_cast<float*>(args.workspace);
    GemmOperands operands{plan, static_cast<const float*>(args.x), weights_of(args),
                          epilogue(args, {}, plan.output_pitch)};
    if (plan.copies_input) copy_input(plan, std::exchange(operands.input, workspace), workspace, threads);
    if (joined_taps_ > 1) {
      join_taps(operands, workspace + plan.weights_copy_offset);
    } else if (are_weights_plain_) {
      float* const panels = workspace + plan.weights_copy_offset;
      pack_weights(launch.input(1), panels, threads);
      operands.weights = panels;
    }
    if (!plan.copies_output) return multiply_groups(operands, threads);

    const ConvolutionSizes& sizes = plan.sizes;
    const int64_t pixels = sizes.output_pixels() * joined_taps_;
    const int64_t filters = sizes.filters / joined_taps_;
    const Shape shape{sizes.batch, filters, pixels};
    const Shape plain{filters * pixels, pixels, 1};
    const Shape channels_last{filters * pixels, 1, filters};
    float* const copy = workspace + plan.output_copy_offset;
    operands.epilogue.output = copy;
    if (operands.epilogue.residual != nullptr) {
      copier_.copy(threads, copy_axes(shape, plain, channels_last), std::exchange(operands.epilogue.residual, copy),
                   copy);
    }
    multiply_groups(operands, threads);
    copier_.copy(threads, copy_axes(shape, channels_last, plain), copy, args.output);
  }

 private:
  using Args = LayerArgs<ConvolutionPlan>;

  // What the GEMMs read and write, which may be copies in the workspace.
  struct GemmOperands {
    const ConvolutionPlan& plan;
    const float* input;
    const float* weights;
    Epilogue epilogue;
  };

  // Those of one group.
  struct WeightSizes {
    int64_t taps;
    int64_t channels;
    int64_t filters;
  };

  WeightSizes sizes_of(const TensorView& weights) const {
    const int64_t taps = weights.size(2, weights.rank());
    return is_transposed_ ? WeightSizes{taps, weights.dim(0) / groups_, weights.dim(1)}
                          : WeightSizes{taps, weights.dim(1), weights.dim(0) / groups_};
  }

  const float* weights_of(const Args& args) const {
    return panels_.empty() ? static_cast<const float*>(args.weights) : panels_.data();
  }

  Dim bound_floats(const Node& node) const {
    const Type& weights = node.input(1)->type;
    const Type& output = node.output()->type;
    if (output.rank() != weights.rank()) return 0;
    const Dim group_channels = is_transposed_ ? floor_div(weights.dim(0), groups_) : weights.dim(1);
    const Dim taps = product(spatial_dims(weights.shape));
    const Dim input_floats = bound_read_pixels(node, settings_, is_transposed_) * group_channels * groups_;
    const bool may_pad = is_transposed_ || may_read_padding(node, settings_);
    Dim floats = may_pad || is_input_plain_ ? input_floats + panel_width : 0;
    if (is_output_plain_) floats = floats + output.size() + panel_width;
    if (are_weights_plain_)
      floats = floats + (output.dim(1) + groups_ * panel_width) * (group_channels + 1) * (taps + 1);
    return floats;
  }

  // Stores the region that the products read, channels last and with zeros outside the image.
  void copy_input(const ConvolutionPlan& plan, const float* input, float* copy, const Threads& threads) const {
    const int64_t channels = plan.sizes.channels;
    const int64_t plane = plan.sizes.input_pixels();
    for_each_stretch(plan.sizes, plan.stored, channels, threads, [&](int64_t pixel, int64_t count, int64_t source) {
      float* target = copy + pixel * channels;
      if (source < 0) {
        std::fill_n(target, count * channels, 0.0F);
      } else if (is_input_plain_) {
        copier_.copy_plane({count, 1, channels}, {channels, plane, 1},
                           input + source / plane * plane * channels + source % plane, target);
      } else if (plan.input_pitch != channels) {
        copier_.copy_plane({count, plan.input_pitch, channels}, {channels, 1, 1}, input + source * plan.input_pitch,
                           target);
      } else {
        std::copy_n(input + source * channels, count * channels, target);
      }
    });
  }

  // Each group gets panels of its own.
  void pack_weights(const TensorView& plain, float* panels, const Threads& threads) const {
    const WeightSizes sizes = sizes_of(plain);
    const int64_t taps = sizes.taps;
    const int64_t channels = sizes.channels;
    const int64_t filters = sizes.filters;
    const float* weights = plain.as<float>();
    const int64_t filter_stride = is_transposed_ ? taps : channels * taps;
    const int64_t channel_stride = is_transposed_ ? filters * taps : taps;
    const int64_t group_panels = divide_up(filters, panel_width);
    const int64_t panel_floats = taps * channels * panel_width;
    if (panel_floats == 0) return;
    const auto pack = [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t first = panel % group_panels * panel_width;
        const float* source = weights + panel / group_panels * filters * taps * channels + first * filter_stride;
        for (int64_t tap = 0; tap < taps; ++tap) {
          pack_panels(set_, source + tap, channels, std::min(panel_width, filters - first), channel_stride,
                      filter_stride, panels + panel * panel_floats + tap * channels * panel_width);
        }
      }
    };
    threads.run_ranges(groups_ * group_panels, divide_up(min_piece_floats, panel_floats), pack);
  }

  // Packs the weights, and after them the bias, with a column for each filter of each joined tap.
  void join_taps(GemmOperands& operands, float* panels) const {
    const ConvolutionPlan& plan = operands.plan;
    const ConvolutionSizes& sizes = plan.sizes;
    const int64_t filters = sizes.filters / joined_taps_;
    const int64_t taps = sizes.taps() * joined_taps_;
    float* const bias = panels + packed_size(plan.depth(), sizes.filters);
    std::fill(panels, bias, 0.0F);
    for (int64_t column = 0; column < sizes.filters; ++column) {
      float* target = panels + column / panel_width * plan.depth() * panel_width + column % panel_width;
      for (int64_t tap = column / filters; tap < taps; tap += joined_taps_) {
        const float* source = operands.weights + column % filters * taps + tap;
        for (int64_t channel = 0; channel < sizes.channels; ++channel, target += panel_width) {
          *target = source[channel * filters * taps];
        }
      }
      bias[column] = operands.epilogue.bias != nullptr ? operands.epilogue.bias[column % filters] : 0;
    }
    operands.weights = panels;
    operands.epilogue.bias = bias;
  }

  void multiply_groups(const GemmOperands& operands, const Threads& threads) const {
    const ConvolutionPlan& plan = operands.plan;
    const int64_t work =
        plan.sizes.batch * plan.sizes.output_pixels() * packed_size(plan.depth() + 1, plan.group_filters());
    const auto multiply_phases = [&](int64_t group, const GemmShare& share, int /*thread*/) {
      for (const Phase& phase : std::span(plan.phases(), plan.phase_count))
        multiply(gemm_of(operands, group, phase), share);
    };
    if (groups_ > 1 || plan.phase_count == 1) return for_each_group(groups_, work, threads, multiply_phases);
    // Each piece takes a part of every phase, so that small phases need no fork of their own. Those of a transposed
    // convolution all read the whole image, so a part of it is small enough to stay in the cache.
    constexpr int64_t cached_floats = 32 << 10;
    const int64_t shares = threads.count() * (threads.count() > 1 && threads.count() <= 4 ? 2 : 1);
    const int64_t cached = is_transposed_ ? plan.sizes.elements_of(plan.stored) / cached_floats : 0;
    const int64_t parts = std::clamp<int64_t>(work / min_piece_work, 1, round_up(std::max<int64_t>(cached, 1), shares));
    threads.run(parts, [&](int64_t part, int thread) { multiply_phases(0, GemmShare(part, parts), thread); });
  }

  Gemm gemm_of(const GemmOperands& operands, int64_t group, const Phase& phase) const {
    const ConvolutionPlan& plan = operands.plan;
    const int64_t filters = plan.group_filters();
    Gemm gemm{.kernel = &micro_kernel_,
              .input = operands.input + group * (plan.sizes.channels / groups_),
              .weights = operands.weights + group * packed_size(plan.depth(), filters),
              .epilogue = operands.epilogue,
              .output_offset = phase.output_offset + group * filters,
              .row_axes = phase.row_axes,
              .runs = std::span(plan.runs() + phase.first_run, phase.run_count),
              .run_length = phase.run_length,
              .columns = filters,
              .panel_stride = plan.depth() * panel_width};
    gemm.epilogue.bias = word_at(gemm.epilogue.bias, group * filters);
    return gemm;
  }

  InstructionSet set_;
  const MicroKernel& micro_kernel_;
  Copier copier_;
  WindowSettings settings_;
  int64_t groups_;
  int64_t joined_taps_;
  bool is_transposed_;
  bool is_input_plain_;
  bool is_output_plain_;
  bool are_weights_plain_;
  std::vector<float> panels_;
  Dim workspace_bound_ = 0;
};

Verdict check_convolution(const Node& node) {
  const Value& x = *node.input(layer_input::x);
  const Value& weights = *node.input(layer_input::weights);
  const Value& y = *node.output();
  const auto is_image = [](const Value& value) { return value.format.is_plain() || is_channels_last(value); };
  // The packed weights of narrow groups share their panels.
  const bool is_packed =
      !weights.format.is_plain() && weights.type.rank() >= 3 && !has_narrow_groups(node) && joined_taps(node) == 1;
  if (has_quantized_rows(node)) return Verdict::no("needs float32 weights");
  if (!is_image(x) || !is_image(y)) return Verdict::no("cannot take these storage formats");
  const Verdict verdict =
      check_layer_formats(node, x.format, is_packed ? panel_format(node) : StorageFormat(), y.format);
  // A plain result is computed channels last, and of the operands only the residual is brought into that order.
  const std::optional<EpilogueProgram> epilogue =
      verdict && y.format.is_plain() ? EpilogueProgram::of(node, InstructionSet::baseline) : std::nullopt;
  return epilogue && epilogue->has_full_tail_operand() ? Verdict::no("needs a channels-last result for this epilogue")
                                                       : verdict;
}

}  // namespace

void add_direct_convolution_kernels(KernelTable& table) {
  for (const std::string_view op : {std::string_view("Conv"), std::string_view("ConvTranspose"), fused_convolution}) {
    table.push_back({std::string(op), DType::float32, check_convolution, build_kernel<ConvolutionKernel>});
  }
}

}  // namespace treadle::cpu
