// MatMulBnb4: a product with weights [N, K] that are 4-bit codes, the high half of a byte first. Each code stands for
// a number from -1 to 1, which the scale of its block multiplies. Blocks run on from one row into the next.
#include <array>

#include "ops/definition.h"
#include "ops/neural/matrix_product.h"
#include "ops/neural/shape_checks.h"

namespace treadle {
namespace {

// FP4: the three bits after the sign, in twelfths.
constexpr std::array<float, 8> fp4_magnitudes = {0, 0.0625F, 8, 12, 4, 6, 2, 3};
// NF4: quantiles of the normal distribution.
constexpr std::array<float, 16> nf4_numbers = {
    -1.0F,       -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
    0.07958030F, 0.16093020F,  0.24611230F,  0.33791524F,  0.44070983F,  0.56261700F,  0.72295684F,  1.0F};

float number_of_code(int code, bool is_normal) {
  return is_normal ? nf4_numbers[code] : fp4_magnitudes[code % 8] / (code < 8 ? 12.0F : -12.0F);
}

void infer_coded_product(Inference& op) {
  const Dim depth = require_extent(op, "K");
  const Dim columns = require_extent(op, "N");
  const Dim block_size = require_positive(op, "block_size");
  const int64_t kind = op.attributes().integer("quant_type");
  op.require(kind == 0 || kind == 1, "quant_type is {}, but must be 0 (FP4) or 1 (NF4)", kind);
  if (!all_ranks_known(op)) return;
  require_size(op, 1, ceil_div(depth * columns, 2));
  require_size(op, 2, ceil_div(depth * columns, block_size));
  op.set_output(0, product_shape(op, op.input(0).shape,
                                 op.attributes().flag("transB") ? Dims{depth, columns} : Dims{columns, depth}));
}

// Constant weights are folded into plain ones.
Values decompose_coded_product(Builder& graph, const Node& node) {
  const Attributes& attributes = node.attributes;
  const int64_t count = attributes.integer("N") * attributes.integer("K");
  const auto flat = [&](Value* x) { return graph.add("Reshape", {x, graph.integers({-1})}); };
  const auto first = [&](Value* list) {
    return graph.add("Slice", {list, graph.integers({0}), graph.integers({count})});
  };
  std::vector<float> pairs;
  for (int byte = 0; byte < 256; ++byte) {
    for (const int code : {byte / 16, byte % 16}) pairs.push_back(number_of_code(code, attributes.flag("quant_type")));
  }
  Value* table = graph.constant(Tensor::of({256, 2}, pairs));
  Value* numbers = first(flat(graph.add("Gather", {table, graph.cast(node.input(1), DType::int32)})));

  const int64_t block_size = std::min(attributes.integer("block_size"), count);
  Value* padded = graph.add("Pad", {numbers, graph.integers({0, (block_size - count % block_size) % block_size})});
  Value* scales = graph.add("Reshape", {graph.cast(node.input(2), DType::float32), graph.integers({-1, 1})});
  Value* scaled = graph.add("Mul", {graph.add("Reshape", {padded, graph.integers({-1, block_size})}), scales});
  Value* weights = graph.add("Reshape", {first(flat(scaled)), graph.integers({attributes.integer("N"), -1})});
  if (attributes.flag("transB")) weights = graph.add("Transpose", {weights});
  return {graph.add("MatMul", {node.input(0), graph.cast(weights, node.input(0)->type.dtype)})};
}

}  // namespace

void add_coded_product(Registry& registry) {
  registry.add_operator({
      .name = "com.microsoft.MatMulBnb4",
      .inputs = {required("A", dtypes::floats, 'T'), required("B", DType::uint8),
                 required("absmax", dtypes::floats, 'T')},
      .outputs = {required("Y", dtypes::floats, 'T')},
      .attributes = {required_attribute("K", AttributeKind::integer),
                     required_attribute("N", AttributeKind::integer),
                     required_attribute("block_size", AttributeKind::integer),
                     required_attribute("quant_type", AttributeKind::integer),
                     {"training_mode", 0},
                     {"transB", 1}},
      .infer = infer_coded_product,
      .decompose = decompose_coded_product,
      .accepts_unknown_rank = true,
      .is_heavy = true,
  });
}

}  // namespace treadle
