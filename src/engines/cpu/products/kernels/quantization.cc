// ByteLinear, ByteConv and RoundToBytes, and the quantised operators that the engine takes only to rewrite them.
#include <bit>
#include <cstring>

#include "engines/cpu/products/formats.h"
#include "engines/cpu/products/kernels/families.h"
#include "engines/cpu/products/kernels/phases.h"
#include "engines/cpu/products/narrow_block.h"
#include "engines/cpu/products/rewrites/quantized_products.h"

namespace treadle::cpu {
namespace {

// The rounding that a node asks for.
class InputRounding : public ByteRounding {
 public:
  InputRounding(const Node& node, InstructionSet set)
      : ByteRounding(byte_rounding(set)),
        stated_{node.attributes.real("input_scale"),
                static_cast<uint8_t>(node.attributes.integer("input_zero_point"))} {}

  ByteScale scale_for(const float* x, int64_t count, const Threads& threads) const {
    return stated_.scale != 0 ? stated_ : measure(x, count, threads);
  }

 private:
  ByteScale stated_;
};

class RoundToBytesKernel : public Kernel {
 public:
  RoundToBytesKernel(const Node& node, InstructionSet set) : rounding_(node, set) {}

  bool may_overwrite(size_t /*input*/) const override { return true; }

  void launch(Launch& launch) const override {
    const TensorView x = launch.input(0);
    float* y = launch.output(0).as<float>();
    const ByteScale scale = rounding_.scale_for(x.as<float>(), x.size(), launch.threads());
    launch.threads().run_ranges(x.size(), least_piece_floats, [&](int64_t begin, int64_t end, int /*thread*/) {
      rounding_.round(x.as<float>() + begin, end - begin, scale, y + begin);
    });
  }

 private:
  InputRounding rounding_;
};

class DynamicQuantizeKernel : public Kernel {
 public:
  DynamicQuantizeKernel(const Node& /*node*/, InstructionSet set) : rounding_(byte_rounding(set)) {}

  void launch(Launch& launch) const override {
    const float* x = launch.input(0).as<float>();
    auto* bytes = launch.output(0).as<uint8_t>();
    const int64_t count = launch.input(0).size();
    const ByteScale scale = rounding_.measure(x, count, launch.threads());
    *launch.output(1).as<float>() = scale.scale;
    *launch.output(2).as<uint8_t>() = scale.zero_point;
    const int64_t words = count / bytes_per_word;
    launch.threads().run_ranges(words, least_piece_floats / bytes_per_word,
                                [&](int64_t begin, int64_t end, int /*thread*/) {
                                  rounding_.to_bytes(x + begin * bytes_per_word, (end - begin) * bytes_per_word, scale,
                                                     bytes + begin * bytes_per_word);
                                });
    // The last word would reach past the output.
    std::array<uint8_t, bytes_per_word> last{};
    rounding_.to_bytes(x + words * bytes_per_word, count % bytes_per_word, scale, last.data());
    std::copy_n(last.begin(), count % bytes_per_word, bytes + words * bytes_per_word);
  }

 private:
  ByteRounding rounding_;
};

Verdict check_dynamic_quantization(const Node& node) {
  return node.outputs().size() == 3 ? check_plain_formats(node) : Verdict::no("needs all three outputs");
}

Verdict check_rounding(const Node& node) {
  return is_channels_last(*node.input(0)) && is_channels_last(*node.output()) ? Verdict::yes()
                                                                              : check_plain_formats(node);
}

// The runs follow it in memory. `sizes` counts words as its channels.
struct BytePlan {
  ConvolutionSizes sizes;
  Region stored;
  Phase phase;
  int64_t channels;
};

// Rounds the input into the workspace, with its padding filled in. A linear layer's rows are the pixels of one line.
class ByteProductKernel : public Kernel {
 public:
  ByteProductKernel(const Node& node, InstructionSet set)
      : set_(set), kernel_(byte_block_kernel(set)), rounding_(node, set), activation_(activation_of(node)) {
    const Type& input = node.input(0)->type;
    const Type& weights = node.input(1)->type;
    if (is_convolution(node)) {
      settings_.emplace(node.attributes);
      workspace_bound_ = bound_read_pixels(node, *settings_, false) * weights.dim(1) * bytes_per_word;
    } else if (input.has_rank) {
      workspace_bound_ = product(std::span(input.shape).first(input.rank() - 1)) * weights.dim(0) * bytes_per_word;
    }
  }

  std::string args_format() const override { return "{t}{i0}{i1}{i2}{i3}{i4}{i5}{i6}{o0}{ws0}"; }
  WorkspaceBound workspace_bound() const override { return {.shared = workspace_bound_}; }
  bool may_overwrite(size_t input) const override { return input == residual_input; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    const int64_t channel_axis = settings_ ? 1 : -1;
    WindowAxes axes;
    if (settings_) {
      axes = all_axes(settings_->place(x.shape.subspan(2), tiling.input(1).shape.subspan(2)));
    } else {
      axes.back().input = axes.back().output = x.size(0, x.rank() - 1);
    }
    // The sums of the codes are those of all taps.
    const PhasePlanner planner(axes, WindowKind::direct_with_all_taps, settings_ ? x.dim(0) : 1,
                               divide_up(x.dim(channel_axis), bytes_per_word), tiling.output(0).dim(channel_axis), 1);
    auto& plan = tiling.parameters<BytePlan>(planner.sizes().taps() * sizeof(Run));
    plan.sizes = planner.sizes();
    plan.stored = planner.read_region();
    plan.channels = x.dim(channel_axis);
    planner.plan(plan.stored, &plan.phase, reinterpret_cast<Run*>(&plan + 1));
    int64_t bytes = plan.sizes.batch * plan.sizes.channels * bytes_per_word;
    for (const IndexRange& range : plan.stored) bytes = saturating_multiply(bytes, range.size());
    tiling.set_workspace(bytes);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    const BytePlan& plan = *args.parameters;
    const ConvolutionSizes& sizes = plan.sizes;
    const ByteScale scale =
        rounding_.scale_for(args.input, sizes.batch * sizes.input_pixels() * plan.channels, launch.threads());
    round_input(args, scale, launch.threads());
    const NarrowWeights narrow{.kernel = kernel_,
                               .scales = args.scales,
                               .byte_zero_points = args.zero_points,
                               .code_sums = args.code_sums,
                               .input = scale};
    multiply(set_,
             {.input = reinterpret_cast<const float*>(args.bytes),
              .weights = args.words,
              .bias = args.bias,
              .residual = args.residual,
              .output = args.output,
              .activation = activation_,
              .row_axes = plan.phase.row_axes,
              .runs = std::span(reinterpret_cast<const Run*>(&plan + 1), plan.phase.run_count),
              .run_length = plan.phase.run_length,
              .columns = sizes.filters,
              .panel_stride = sizes.taps() * sizes.channels * panel_width,
              .narrow_weights = &narrow},
             launch.threads());
  }

 private:
  struct Args {
    const BytePlan* parameters;
    const float* input;
    const float* words;
    const float* bias;
    const float* residual;
    const float* scales;
    const int32_t* zero_points;
    const int32_t* code_sums;
    float* output;
    uint8_t* bytes;
  };

  void round_input(const Args& args, ByteScale scale, const Threads& threads) const {
    const BytePlan& plan = *args.parameters;
    const int64_t channels = plan.channels;
    const int64_t pixel_bytes = plan.sizes.channels * bytes_per_word;
    for_each_stretch(plan.sizes, plan.stored, channels, threads, [&](int64_t pixel, int64_t count, int64_t source) {
      uint8_t* target = args.bytes + pixel * pixel_bytes;
      if (source < 0) {
        std::fill_n(target, count * pixel_bytes, scale.zero_point);
        return;
      }
      if (channels > 0 && channels < bytes_per_word)
        return round_to_single_words(args.input + source * channels, count, channels, scale, target);
      const int64_t together = channels == pixel_bytes ? count : 1;
      for (int64_t index = 0; index < count; index += together) {
        rounding_.to_bytes(args.input + (source + index) * channels, together * channels, scale,
                           target + index * pixel_bytes);
      }
    });
  }

  // The pixels of a picture are too small to round one by one.
  void round_to_single_words(const float* x, int64_t pixels, int64_t channels, ByteScale scale, uint8_t* words) const {
    static_assert(std::endian::native == std::endian::little);
    constexpr int64_t most_pixels = 256;
    const uint32_t unused = ~uint32_t{0} << (8 * channels);
    const uint32_t filling = 0x01010101U * scale.zero_point & unused;
    std::array<uint8_t, most_pixels * bytes_per_word> dense{};
    for (int64_t first = 0; first < pixels; first += most_pixels) {
      const int64_t count = std::min(most_pixels, pixels - first);
      rounding_.to_bytes(x + first * channels, count * channels, scale, dense.data());
      for (int64_t pixel = 0; pixel < count; ++pixel, words += bytes_per_word) {
        uint32_t word = 0;
        std::memcpy(&word, &dense[pixel * channels], bytes_per_word);
        word = (word & ~unused) | filling;
        std::memcpy(words, &word, bytes_per_word);
      }
    }
  }

  InstructionSet set_;
  BlockKernel kernel_;
  InputRounding rounding_;
  Activation activation_;
  // Empty for a linear layer.
  std::optional<WindowSettings> settings_;
  Dim workspace_bound_ = 0;
};

Verdict check_byte_convolution(const Node& node) {
  if (node.input(1)->type.rank() > 2 + most_spatial_axes) return Verdict::no("too many spatial axes");
  return check_tuned_formats(node);
}

}  // namespace

void add_quantization_kernels(KernelTable& table) {
  table.push_back({"ByteLinear", DType::float32, check_linear_formats, build_kernel<ByteProductKernel>});
  table.push_back({"ByteConv", DType::float32, check_byte_convolution, build_kernel<ByteProductKernel>});
  table.push_back({"RoundToBytes", DType::float32, check_rounding, build_kernel<RoundToBytesKernel>});
  table.push_back({"BlockQuantizedMatMul", DType::float32, check_block_product});
  table.push_back(
      {"DynamicQuantizeLinear", DType::float32, check_dynamic_quantization, build_kernel<DynamicQuantizeKernel>});
  table.push_back({"QuantizeLinear", DType::float32, check_byte_conversion});
  table.push_back({"DequantizeLinear", DType::int8 | DType::uint8, check_byte_conversion});
  for (const char* op : {"MatMulInteger", "ConvInteger"}) {
    table.push_back({op, DType::int8 | DType::uint8, check_integer_product});
  }
}

}  // namespace treadle::cpu
