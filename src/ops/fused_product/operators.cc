// Products with their bias, residual and activation: activation(product(x, weights) + bias + residual).
#include "ops/operators.h"

#include "ops/definition.h"
#include "ops/fused_product/epilogue.h"
#include "ops/fused_product/line_winograd.h"
#include "ops/fused_product/quantized_weights.h"
#include "ops/fused_product/winograd_filter.h"
#include "ops/neural/convolution.h"
#include "ops/neural/shape_checks.h"

namespace treadle {
namespace {

void infer_linear(Inference& op) {
  Dims shape = op.input(0).shape;
  Dims weights = op.input(1).shape;
  op.require(!shape.empty() && weights.size() == 2, "cannot multiply {} by the weights {}", shape, weights);
  if (op.attributes().flag("transposed")) std::swap(weights[0], weights[1]);
  weights[0] = weights[0] * codes_in(op.input(1).dtype);
  op.require_equal(shape.back(), weights[0], "cannot multiply {} by {}: inner dimensions {} and {} differ", shape,
                   weights, shape.back(), weights[0]);
  shape.back() = weights[1];
  infer_epilogue(op, shape, weights[1]);
}

void infer_quantized_linear(Inference& op) {
  infer_linear(op);
  const int64_t block_size = require_positive(op, "block_size");
  op.require(block_size <= most_block_size && block_size % codes_in(op.input(1).dtype) == 0,
             "block_size is {}, which does not fit the weights", block_size);
  op.require(op.has_input(4), "needs scales");
  Dims blocks{ceil_div(op.input(0).dim(-1), block_size), op.output(0).dim(-1)};
  if (op.attributes().flag("transposed")) std::swap(blocks[0], blocks[1]);
  for (const size_t input : {4, 5}) require_shape(op, input, blocks);
}

// An input that is turned like the weights, with the depth as its first axis.
Value* depth_first(Builder& graph, const Node& node, size_t input) {
  return node.attributes.flag("transposed") ? graph.add("Transpose", {node.input(input)}) : node.input(input);
}

Value* dequantized_weights(Builder& graph, const Node& node) {
  Value* codes = depth_first(graph, node, 1);
  const DType dtype = codes->type.dtype;
  Value* depth = graph.add("Squeeze", {graph.size_of_axis(node.input(0), -1)});
  if (dtype == DType::uint32) codes = graph.add("Unpack", {codes, depth}, {{"bits", 4}, {"axis", 0}});
  Value* rows = graph.add("Range", {graph.integer(0), depth, graph.integer(1)});
  Value* blocks = graph.add("Div", {rows, graph.integer(node.attributes.integer("block_size"))});
  const auto by_row = [&](size_t input) { return graph.add("Gather", {depth_first(graph, node, input), blocks}); };
  Value* zero_points = node.input(5) != nullptr ? by_row(5) : graph.scalar(default_zero_point(dtype), DType::float32);
  return graph.add("Mul", {graph.add("Sub", {graph.cast(codes, DType::float32), zero_points}), by_row(4)});
}

Values decompose_linear(Builder& graph, const Node& node) {
  Value* weights = node.input(4) != nullptr ? dequantized_weights(graph, node)
                                            : graph.cast(depth_first(graph, node, 1), node.input(0)->type.dtype);
  return build_linear(graph, node, node.input(0), weights);
}

void require_dense_window(const Inference& op) {
  const Attributes& attributes = op.attributes();
  const auto is_one = [](int64_t value) { return value == 1; };
  op.require(attributes.integer("group") == 1 && std::ranges::all_of(attributes.integers("strides"), is_one) &&
                 std::ranges::all_of(attributes.integers("dilations"), is_one),
             "takes no groups, strides or dilations");
}

void infer_winograd(Inference& op) {
  Dims weights = op.input(1).shape;
  op.require(weights.size() == 4 && weights[2] == winograd::side && weights[3] == winograd::side,
             "the weights {} are not transformed filters of 6 x 6", weights);
  require_dense_window(op);
  weights[2] = weights[3] = winograd::filter_side;
  infer_epilogue(op, convolution_shape(op, op.input(0).shape, weights), weights[0]);
}

Values decompose_winograd(Builder& graph, const Node& node) {
  Value* inverse = graph.constant(winograd::inverse_filter_transform());
  Value* filters =
      graph.add("MatMul", {graph.add("MatMul", {inverse, node.input(1)}), graph.add("Transpose", {inverse})});
  return build_convolution(graph, node, "Conv", node.input(0), filters);
}

struct Line {
  int64_t axis;
  int64_t taps;
};

Line checked_line(const Attributes& attributes, const Type& input) {
  const int64_t axis = attributes.integer("axis");
  const int64_t taps = attributes.integer("taps");
  if (!input.has_rank) fail<ModelError>("the rank of the input must be known");
  if (axis < 2 || axis >= input.rank()) fail<ModelError>("{} is no spatial axis at rank {}", axis, input.rank());
  if (taps < line_winograd::fewest_taps || taps > line_winograd::most_taps)
    fail<ModelError>("cannot take {} taps", taps);
  return {axis, taps};
}

void infer_line_winograd(Inference& op) {
  const Dims& input = op.input(0).shape;
  Dims weights = op.input(1).shape;
  const auto [axis, taps] = checked_line(op.attributes(), op.input(0));
  op.require(weights.size() == 3 && weights[2] == line_winograd::positions,
             "the weights {} are not transformed filters of 8", weights);
  require_dense_window(op);
  weights.pop_back();
  weights.resize(input.size(), 1);
  weights[axis] = taps;
  const Dims shape = convolution_shape(op, input, weights);
  for (int64_t other = 2; other < std::ssize(input); ++other) {
    if (other != axis) op.require_equal(shape[other], input[other], "only axis {} may be padded", axis);
  }
  infer_epilogue(op, shape, weights[0]);
}

Values decompose_line_winograd(Builder& graph, const Node& node) {
  const auto [axis, taps] = checked_line(node.attributes, node.input(0)->type);
  Value* filters = graph.add("MatMul", {node.input(1), graph.constant(line_winograd::inverse_filter_transform(taps))});
  Integers shape(node.input(0)->type.rank(), 1);
  shape[0] = shape[1] = 0;
  shape[axis] = taps;
  return build_convolution(graph, node, "Conv", node.input(0), graph.add("Reshape", {filters, graph.integers(shape)}));
}

// Has the attributes and the shape rule of a standard convolution.
OpDefinition fused_convolution(const OpDefinition& plain) {
  OpDefinition definition = fused_product("Fused" + plain.name, plain.attributes);
  definition.infer = [infer_plain = plain.infer](Inference& op) {
    infer_plain(op);
    if (all_ranks_known(op)) infer_epilogue(op, Dims(op.output(0).shape), op.output(0).dim(1));
  };
  definition.decompose = [op = plain.name](Builder& graph, const Node& node) {
    return build_convolution(graph, node, op, node.input(0), node.input(1));
  };
  definition.accepts_unknown_rank = true;
  return definition;
}

}  // namespace

void add_fused_product_operators(Registry& registry) {
  // The weights are [depth, columns], or the other way round if `transposed`.
  OpDefinition linear = fused_product("Linear", {{"transposed", 0}}, DType::float32 | DType::float16);
  linear.infer = infer_linear;
  linear.decompose = decompose_linear;
  registry.add_operator(with_narrow_floats(std::move(linear)));

  // `may_round_input` lets an engine round x to 8 bits, with a scale for each block.
  OpDefinition quantized = fused_product(
      "QuantizedLinear",
      {{"transposed", 0}, {"may_round_input", 0}, required_attribute("block_size", AttributeKind::integer)},
      DType::uint8 | DType::uint32);
  quantized.inputs.insert(quantized.inputs.end(),
                          {optional("scales", DType::float32), optional("zero_points", DType::float32)});
  quantized.infer = infer_quantized_linear;
  quantized.decompose = decompose_linear;
  registry.add_operator(std::move(quantized));

  add_byte_product_operators(registry);

  for (const char* op : {"Conv", "ConvTranspose"})
    registry.add_operator(with_narrow_floats(fused_convolution(*registry.find_operator(op))));

  // A FusedConv of 3 x 3 whose weights have been through `winograd::transform_filters`.
  OpDefinition winograd = fused_product("WinogradConv", convolution_attributes());
  winograd.infer = infer_winograd;
  winograd.decompose = decompose_winograd;
  registry.add_operator(std::move(winograd));

  // A FusedConv with `taps` along `axis` and one along the others, whose weights have been through
  // `line_winograd::transform_filters`.
  OpDefinition line = fused_product("LineWinogradConv", convolution_attributes());
  line.attributes.push_back(required_attribute("axis", AttributeKind::integer));
  line.attributes.push_back(required_attribute("taps", AttributeKind::integer));
  line.infer = infer_line_winograd;
  line.decompose = decompose_line_winograd;
  registry.add_operator(std::move(line));
}

}  // namespace treadle
