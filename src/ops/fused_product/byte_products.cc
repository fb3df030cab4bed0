// Products of weights in 8 bits and a float32 input that is first rounded to 8 bits.
#include <cmath>

#include "ops/fused_product/epilogue.h"
#include "ops/fused_product/quantized_weights.h"
#include "ops/neural/convolution.h"
#include "ops/neural/shape_checks.h"

namespace treadle {
namespace {

void require_byte_scale(const Inference& op) {
  const float scale = op.attributes().real("input_scale");
  const int64_t zero_point = op.attributes().integer("input_zero_point");
  op.require(std::isfinite(scale) && scale >= 0, "input_scale must be finite and not negative");
  op.require(zero_point >= 0 && zero_point <= 255, "input_zero_point is {}, which is no byte", zero_point);
}

void infer_byte_product(Inference& op, Dim depth, Dim words, const Dims& shape, Dim columns) {
  require_byte_scale(op);
  op.require_equal(ceil_div(depth, bytes_per_word), words, "{} codes do not fill {} words", depth, words);
  op.require(op.has_input(4) && op.has_input(6), "needs the scales and the sums of its codes");
  for (const size_t input : {4, 5, 6}) require_shape(op, input, {columns});
  infer_epilogue(op, shape, columns);
}

void infer_byte_linear(Inference& op) {
  Dims shape = require_rank_at_least(op, 0, 1);
  const Dims weights = require_rank(op, 1, 2);
  const Dim depth = std::exchange(shape.back(), weights[1]);
  infer_byte_product(op, depth, weights[0], shape, weights[1]);
}

void infer_byte_convolution(Inference& op) {
  const Dims input = require_rank_at_least(op, 0, 3);
  Dims weights = require_rank(op, 1, std::ssize(input));
  op.require(op.attributes().integer("group") == 1, "takes no groups");
  const Dim words = std::exchange(weights[1], input[1]);
  infer_byte_product(op, input[1], words, convolution_shape(op, input, weights), weights[0]);
}

Value* rounded_input(Builder& graph, const Node& node) {
  const float scale = node.attributes.real("input_scale");
  if (scale == 0) {
    return graph.add("DequantizeLinear", graph.add_node("DynamicQuantizeLinear", {node.input(0)}, {}, 3).outputs());
  }
  Value* step = graph.scalar(scale, DType::float32);
  Value* zero_point = graph.scalar(static_cast<double>(node.attributes.integer("input_zero_point")), DType::uint8);
  return graph.add("DequantizeLinear",
                   {graph.add("QuantizeLinear", {node.input(0), step, zero_point}), step, zero_point});
}

// The codes run along `word_axis`, and the columns along the other of the first two axes.
Value* unpacked_weights(Builder& graph, const Node& node, int64_t word_axis, int64_t input_axis) {
  Value* depth = graph.add("Squeeze", {graph.size_of_axis(node.input(0), input_axis)});
  Value* bytes = graph.add("Unpack", {node.input(1), depth}, {{"bits", 8}, {"axis", word_axis}});
  Value* codes = graph.cast(graph.cast(bytes, DType::int8), DType::int32);
  return graph.add("DequantizeLinear", {codes, node.input(4), node.input(5)}, {{"axis", 1 - word_axis}});
}

OpDefinition byte_product(std::string name, std::vector<AttributeSlot> attributes) {
  attributes.insert(attributes.end(), {{"input_scale", 0.0F}, {"input_zero_point", 0}});
  OpDefinition definition = fused_product(std::move(name), std::move(attributes), DType::uint32);
  definition.inputs.insert(
      definition.inputs.end(),
      {optional("scales", DType::float32), optional("zero_points", DType::int32), optional("code_sums", DType::int32)});
  return definition;
}

}  // namespace

void add_byte_product_operators(Registry& registry) {
  OpDefinition linear = byte_product("ByteLinear", {});
  linear.infer = infer_byte_linear;
  linear.decompose = [](Builder& graph, const Node& node) {
    return build_linear(graph, node, rounded_input(graph, node), unpacked_weights(graph, node, 0, -1));
  };
  registry.add_operator(std::move(linear));

  OpDefinition convolution = byte_product("ByteConv", convolution_attributes());
  convolution.infer = infer_byte_convolution;
  convolution.decompose = [](Builder& graph, const Node& node) {
    return build_convolution(graph, node, "Conv", rounded_input(graph, node), unpacked_weights(graph, node, 1, 1));
  };
  registry.add_operator(std::move(convolution));

  // The rounding alone, for products that stay float32.
  registry.add_operator({
      .name = "RoundToBytes",
      .inputs = {required("x", DType::float32)},
      .outputs = {required("y", DType::float32)},
      .attributes = {{"input_scale", 0.0F}, {"input_zero_point", 0}},
      .infer =
          [](Inference& op) {
            require_byte_scale(op);
            same_shape_as_input(op);
          },
      .decompose = [](Builder& graph, const Node& node) -> Values { return {rounded_input(graph, node)}; },
  });
}

}  // namespace treadle
