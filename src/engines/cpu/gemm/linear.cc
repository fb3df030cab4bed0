// Linear layers with a float32 input, whose weights are packed.
#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/gemm/input_quantizer.h"
#include "engines/cpu/gemm/layer_kernel.h"
#include "engines/cpu/part.h"
#include "treadle/extend/passes.h"

namespace treadle::cpu {
namespace {

bool quantizes_input(const Node& node) {
  const Type& weights = node.input(layer_input::weights)->type;
  const int64_t block_size = node.attributes.integer("block_size");
  if (!node.attributes.flag("may_round_input") || weights.dtype != DType::uint32) return false;
  const int64_t depth = weights.dim(node.attributes.flag("transposed") ? 1 : 0).value() * uint4_per_word;
  return node.input(layer_input::x)->type.has_rank && block_size % QuantizedGroup::size == 0 && depth % block_size == 0;
}

class LinearKernel : public LayerKernel, public ViewTaker {
 public:
  LinearKernel(const Node& node, InstructionSet set)
      : LayerKernel(node, set),
        quantizer_(input_quantizer(set)),
        quantizes_input_(quantizes_input(node)),
        micro_kernel_(find_micro_kernel(set, quantizes_input_ ? DType::int8 : DType::float32,
                                        node.input(layer_input::weights)->type.dtype)),
        block_size_(node.attributes.integer("block_size")) {
    if (quantizes_input_)
      group_bound_ = floor_div(node.input(layer_input::x)->type.size(), QuantizedGroup::size) * group_bytes;
  }

  WorkspaceBound workspace_bound() const override { return {.shared = group_bound_}; }

  bool takes(const Node& node, const Pitches& pitches) const override {
    return !quantizes_input_ && epilogue_takes(node, pitches);
  }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(layer_input::x);
    const int64_t depth = x.dim(-1);
    Gemm& gemm = tiling.parameters<Gemm>();
    gemm = Gemm::of_matrices(micro_kernel_, x.size(0, x.rank() - 1), quantizes_input_ ? depth / uint4_per_word : depth,
                             tiling.output(0).dim(-1));
    const Pitches& pitches = pitches_of(tiling);
    RowAxis& rows = gemm.row_axes.back();
    rows = {rows.count, pitches.input(layer_input::x, rows.input_stride), pitches.output(0, rows.output_stride)};
    gemm.epilogue.pitch = pitches.output(0);
    if (!quantizes_input_) return;
    rows.input_stride = depth / QuantizedGroup::size * group_bytes / word_bytes;
    tiling.set_workspace(x.size() / QuantizedGroup::size * group_bytes);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<LayerArgs<Gemm>>();
    Gemm gemm = *args.plan;
    const WeightBlocks blocks{args.weights, args.weight_scales, static_cast<const float*>(args.weight_zero_points),
                              gemm.run_length * (quantizes_input_ ? uint4_per_word : 1), block_size_};
    gemm.input = args.x;
    gemm.epilogue = epilogue(args, {}, gemm.epilogue.pitch);
    gemm.blocks = &blocks;
    if (micro_kernel_.weights == DType::float32 || quantizes_input_) gemm.weights = args.weights;
    if (quantizes_input_) {
      auto* const groups = reinterpret_cast<QuantizedGroup*>(args.workspace);
      launch.threads().run_ranges(
          gemm.rows() * blocks.depth / QuantizedGroup::size, min_piece_floats / QuantizedGroup::size,
          [&](int64_t begin, int64_t end, int /*thread*/) {
            quantizer_.to_groups(static_cast<const float*>(args.x) + begin * QuantizedGroup::size, end - begin,
                                 groups + begin);
          });
      gemm.input = groups;
    }
    multiply(gemm, launch.threads());
  }

 private:
  static constexpr int64_t group_bytes = sizeof(QuantizedGroup);

  InputQuantizer quantizer_;
  bool quantizes_input_;
  const MicroKernel& micro_kernel_;
  int64_t block_size_;
  Dim group_bound_ = 0;
};

Verdict check_linear(const Node& node) {
  if (has_quantized_rows(node)) return Verdict::no("needs weights that widen to float32");
  return check_layer_formats(node, {}, panel_format(node), {});
}

Verdict check_block_product(const Node& node) {
  return has_whole_constant_blocks(node) ? Verdict::yes() : Verdict::no("needs whole, constant blocks of 4 or 8 bits");
}

}  // namespace

void add_linear_kernels(KernelTable& table) {
  table.push_back({std::string(fused_linear), DType::float32, check_linear, build_kernel<LinearKernel>});
  table.push_back({"BlockQuantizedMatMul", DType::float32, check_block_product});
}

}  // namespace treadle::cpu
