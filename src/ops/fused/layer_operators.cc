// The definitions of FusedLinear and FusedConvolution, whose contract is in `treadle/extend/layer.h`.
#include <bit>

#include "ops/definition.h"
#include "ops/fused/operands.h"
#include "ops/fused/quantize.h"
#include "ops/fused_chain/program.h"
#include "ops/neural/formula.h"
#include "ops/neural/shape_checks.h"
#include "ops/operators.h"

namespace treadle {
namespace {

namespace input = layer_input;

constexpr DTypeSet layer_floats = DType::float32 | DType::float16 | DType::bfloat16;
constexpr DTypeSet eight_bit_integers = DType::int8 | DType::uint8;
constexpr DTypeSet weights_in_blocks = DType::uint8 | DType::uint32;
// Deeper than any matrix, and far from overflowing.
constexpr int64_t max_block_size = int64_t{1} << 40;

DType dtype_of_input(const Inference& op, size_t index) {
  return op.has_input(index) ? op.input(index).dtype : DType::undefined;
}

bool has_quantized_rows(const Inference& op) {
  return quantizes_rows(op.input(input::x).dtype, op.input(input::weights).dtype);
}

DType product_dtype(const Inference& op) {
  if (op.input(input::weights).dtype != DType::int8 || has_quantized_rows(op)) return op.input(input::x).dtype;
  return op.has_input(input::weight_scales) ? DType::float32 : DType::int32;
}

DType layer_dtype(Inference& op, size_t /*output*/) {
  const bool is_stated = op.attributes().has("dtype") && !op.attributes().texts("operators").empty();
  return is_stated ? op.attributes().dtype("dtype") : product_dtype(op);
}

void check_element_types(const Inference& op) {
  const DType x = op.input(input::x).dtype;
  const DType weights = op.input(input::weights).dtype;
  const auto is_absent_or = [&](size_t index, DTypeSet allowed) {
    return !op.has_input(index) || allowed.contains(op.input(index).dtype);
  };
  const bool has_scales = op.has_input(input::weight_scales);
  bool fits = !op.has_input(input::x_scale) && !op.has_input(input::x_zero_point) && is_absent_or(input::bias, x);
  if (has_quantized_rows(op)) {
    fits = fits && has_scales && !op.has_input(input::weight_zero_points);
  } else if (weights == DType::int8) {
    fits = eight_bit_integers.contains(x) && is_absent_or(input::x_zero_point, x) &&
           is_absent_or(input::weight_zero_points, DType::int32) && (has_scales || !op.has_input(input::x_scale)) &&
           is_absent_or(input::bias, DType::int32 | product_dtype(op));
  } else if (weights_in_blocks.contains(weights)) {
    fits = fits && x == DType::float32 && has_scales && is_absent_or(input::weight_zero_points, DType::float32) &&
           op.node().op() == fused_linear;
  } else {
    fits = fits && (x == weights || (x == DType::float32 && op.node().op() == fused_linear)) && !has_scales &&
           !op.has_input(input::weight_zero_points);
  }
  op.require(fits, "cannot multiply {} by weights of {} with these scales, zero points and a bias of {}", x, weights,
             dtype_of_input(op, input::bias));
}

void check_row_quantization(const Inference& op) {
  const Type& weights = op.input(input::weights);
  const bool is_convolution = op.node().op() == fused_convolution;
  const bool is_transposed = op.attributes().flag("transposed");
  op.require(is_convolution ? !is_transposed && op.attributes().integer("group") == 1 : is_transposed,
             "needs weights with a row for each column, in one group, to quantise its input");
  const int64_t rotation = op.attributes().integer("rotation");
  const bool is_size = rotation >= min_rotation && rotation <= max_rotation && std::has_single_bit<uint64_t>(rotation);
  op.require(weights.is_static() && weights.rank() >= 2 &&
                 (rotation == 1 || (is_size && weights.dim(1).value() % rotation == 0)),
             "rotation is {}, which does not fit the weights", rotation);
  const int64_t block_size = op.attributes().integer("block_size");
  op.require(weights.dtype == DType::int8 ||
                 (block_size > 0 && block_size <= max_int16_block && block_size % max_rotation == 0),
             "block_size is {}, which does not fit int16 weights", block_size);
}

// Checks all that follows a product of this shape, and sets the output.
void infer_after_product(Inference& op, const Dims& shape, Dim columns) {
  require_shape(op, input::bias, {columns});
  if (op.input(input::weights).dtype == DType::int8 || has_quantized_rows(op)) {
    for (const size_t index : {input::x_scale, input::x_zero_point}) require_size(op, index, 1);
    for (const size_t index : {input::weight_scales, input::weight_zero_points}) require_shape(op, index, {columns});
  }
  for (size_t index = input::first_operand; index < op.input_count(); ++index) {
    if (spread_of_shape(op.node().input(index)->type, column_axis_of(op.node())) == Spread::full) {
      require_shape(op, index, shape);
    } else {
      op.require_broadcasts_to(op.input(index).shape, shape);
    }
  }
  op.set_output(0, shape);
}

void check_layer(const Inference& op) {
  if (op.is_running()) return;
  check_element_types(op);
  if (has_quantized_rows(op)) check_row_quantization(op);
  const size_t operands = std::max(op.input_count(), input::first_operand) - input::first_operand;
  if (operands > 0 || !op.attributes().texts("operators").empty()) check_chain_program(op, 1 + operands);
}

void infer_linear(Inference& op) {
  check_layer(op);
  if (!all_ranks_known(op)) return;
  Dims shape = op.input(input::x).shape;
  Dims weights = op.input(input::weights).shape;
  const DType dtype = op.input(input::weights).dtype;
  op.require(!shape.empty() && weights.size() == 2, "cannot multiply {} by the weights {}", shape, weights);
  const bool is_transposed = op.attributes().flag("transposed");
  if (is_transposed) std::swap(weights[0], weights[1]);
  const int64_t per_element = dtype == DType::uint32 ? uint4_per_word : 1;
  weights[0] = weights[0] * per_element;
  op.require_equal(shape.back(), weights[0], "cannot multiply {} by {}: inner dimensions {} and {} differ", shape,
                   weights, shape.back(), weights[0]);
  if (weights_in_blocks.contains(dtype)) {
    const int64_t block_size = require_positive(op, "block_size");
    op.require(block_size <= max_block_size && block_size % per_element == 0,
               "block_size is {}, which does not fit the weights", block_size);
    Dims blocks{ceil_div(weights[0], block_size), weights[1]};
    if (is_transposed) std::swap(blocks[0], blocks[1]);
    for (const size_t index : {input::weight_scales, input::weight_zero_points}) require_shape(op, index, blocks);
  }
  shape.back() = weights[1];
  infer_after_product(op, shape, weights[1]);
}

// The weights of a linear layer, or their scales or zero points, with the depth as the first axis.
Value* depth_first(Builder& graph, const Layer& layer, Value* matrix) {
  return layer.is_transposed() ? graph.add("Transpose", {matrix}) : matrix;
}

Value* dequantized_blocks(Builder& graph, const Layer& layer) {
  Value* weights = depth_first(graph, layer, layer.weights);
  const DType dtype = weights->type.dtype;
  Value* depth = graph.add("Squeeze", {graph.size_of_axis(layer.x, -1)});
  if (dtype == DType::uint32) weights = graph.add("Unpack", {weights, depth}, {{"bits", 4}, {"axis", 0}});
  Value* rows = graph.add("Range", {graph.integer(0), depth, graph.integer(1)});
  Value* blocks = graph.add("Div", {rows, graph.integer(layer.attributes.integer("block_size"))});
  const auto by_row = [&](Value* matrix) { return graph.add("Gather", {depth_first(graph, layer, matrix), blocks}); };
  Value* zero_points = layer.weight_zero_points != nullptr ? by_row(layer.weight_zero_points)
                                                           : graph.scalar(default_zero_point(dtype), DType::float32);
  return graph.add("Mul",
                   {graph.add("Sub", {graph.cast(weights, DType::float32), zero_points}), by_row(layer.weight_scales)});
}

// The weights that a layer with quantised rows stands for.
Value* dequantized_columns(Builder& graph, const Layer& layer) {
  const int64_t rotation = layer.attributes.integer("rotation");
  Reals inverse;
  for (uint64_t index = 0; index < static_cast<uint64_t>(rotation * rotation); ++index) {
    const bool is_negative = std::popcount(index / rotation & index % rotation) % 2 != 0;
    inverse.push_back((is_negative ? -1.0F : 1.0F) / static_cast<float>(rotation));
  }
  const Type& type = layer.weights->type;
  const int64_t columns = type.dim(0).value();
  const int64_t taps = product(std::span(type.shape).subspan(2)).value();
  Value* blocks = graph.add("Reshape",
                            {graph.cast(layer.weights, DType::float32),
                             graph.integers({columns, type.dim(1).value() / rotation, rotation, taps})},
                            {{"allowzero", 1}});
  blocks = graph.add("MatMul", {graph.constant(Tensor::of({rotation, rotation}, inverse)), blocks});
  blocks = graph.add("Mul", {blocks, graph.add("Unsqueeze", {layer.weight_scales, graph.integers({1, 2, 3})})});
  return graph.add("Reshape", {blocks, graph.add("Shape", {layer.weights})}, {{"allowzero", 1}});
}

Attributes window_attributes_of(const Layer& layer) {
  Attributes attributes = layer.attributes;
  for (const char* name : {"transposed", "block_size", "rotation"}) attributes.erase(name);
  return attributes;
}

Value* float_product(Builder& graph, const Layer& layer) {
  Value* weights = layer.quantizes_rows() ? dequantized_columns(graph, layer) : layer.weights;
  if (layer.is_convolution()) {
    return graph.add(layer.is_transposed() ? "ConvTranspose" : "Conv", {layer.x, weights, layer.bias},
                     window_attributes_of(layer));
  }
  weights = weights_in_blocks.contains(weights->type.dtype)
                ? dequantized_blocks(graph, layer)
                : graph.cast(depth_first(graph, layer, weights), layer.x->type.dtype);
  Value* product = graph.add("MatMul", {layer.x, weights});
  return layer.bias != nullptr ? graph.add("Add", {product, layer.bias}) : product;
}

Value* integer_product(Builder& graph, const Layer& layer) {
  const auto as_scalar = [&](Value* value) {
    return value != nullptr ? graph.add("Reshape", {value, graph.integers({})}) : nullptr;
  };
  const auto along_columns = [&](Value* list) {
    return layer.is_convolution() ? along_axis(graph, list, layer.weights, 1) : list;
  };
  Value* zero_points =
      layer.weight_zero_points != nullptr ? graph.cast(layer.weight_zero_points, DType::int8) : nullptr;
  Value* y = layer.is_convolution()
                 ? graph.add("ConvInteger", {layer.x, layer.weights, as_scalar(layer.x_zero_point), zero_points},
                             window_attributes_of(layer))
                 : graph.add("MatMulInteger", {layer.x, depth_first(graph, layer, layer.weights),
                                               as_scalar(layer.x_zero_point), zero_points});
  const auto add_bias_of = [&](DType dtype) {
    if (layer.bias != nullptr && layer.bias->type.dtype == dtype) y = graph.add("Add", {y, along_columns(layer.bias)});
  };
  add_bias_of(DType::int32);
  if (layer.weight_scales == nullptr) return y;
  Value* scales = layer.weight_scales;
  if (layer.x_scale != nullptr) scales = graph.add("Mul", {as_scalar(layer.x_scale), scales});
  y = graph.add("Mul", {graph.cast(y, DType::float32), along_columns(scales)});
  add_bias_of(DType::float32);
  return y;
}

Values decompose_layer(Builder& graph, const Node& node) {
  const Layer layer = Layer::of(node);
  Values values{layer.is_integer() ? integer_product(graph, layer) : float_product(graph, layer)};
  values.insert(values.end(), layer.operands.begin(), layer.operands.end());
  for (const ChainStep& step : layer.steps)
    values.push_back(graph.add(step.op, operands_of(step, values), step.attributes));
  return {values.back()};
}

OpDefinition layer_operator(std::string_view name, std::vector<AttributeSlot> attributes) {
  attributes.insert(attributes.end(), {{"transposed", 0},
                                       {"block_size", 0},
                                       {"rotation", 1},
                                       optional_attribute("operators", AttributeKind::texts),
                                       optional_attribute("operand_counts", AttributeKind::integers),
                                       optional_attribute("operands", AttributeKind::integers),
                                       optional_attribute("dtype", AttributeKind::integer)});
  return {
      .name = std::string(name),
      .inputs = {required("x", layer_floats | eight_bit_integers),
                 required("weights", layer_floats | weights_in_blocks | DType::int8 | DType::int16),
                 optional("bias", layer_floats | DType::int32), optional("x_scale", DType::float32),
                 optional("x_zero_point", eight_bit_integers), optional("weight_scales", DType::float32),
                 optional("weight_zero_points", DType::float32 | DType::int32),
                 variadic("operands", dtypes::convertible)},
      .outputs = {required("y", dtypes::convertible)},
      .attributes = std::move(attributes),
      .output_dtype = layer_dtype,
      .decompose = decompose_layer,
      .accepts_unknown_rank = true,
      .is_heavy = true,
      .has_open_attributes = true,
  };
}

}  // namespace

void add_fused_operators(Registry& registry) {
  // `may_round_input` lets an engine quantise x to int8, with a scale for each block.
  OpDefinition linear = layer_operator(fused_linear, {{"may_round_input", 0}});
  linear.infer = infer_linear;
  registry.add_operator(std::move(linear));

  const OpDefinition& transposed = *registry.find_operator("ConvTranspose");
  OpDefinition convolution = layer_operator(fused_convolution, transposed.attributes);
  convolution.infer = [direct = registry.find_operator("Conv")->infer, transposed = transposed.infer](Inference& op) {
    check_layer(op);
    const bool is_transposed = op.attributes().flag("transposed");
    op.require(op.node().input(input::weights)->type.rank() >= 3, "the weights must have a known rank of 3 or more");
    op.require(!is_transposed || op.input(input::weights).dtype != DType::int8, "cannot transpose with int8 weights");
    op.require(is_transposed || !(op.attributes().has("output_shape") || op.attributes().has("output_padding")),
               "takes output_shape and output_padding only when it is transposed");
    (is_transposed ? transposed : direct)(op);
    if (all_ranks_known(op)) infer_after_product(op, Dims(op.output(0).shape), op.output(0).dim(1));
  };
  registry.add_operator(std::move(convolution));

  add_quantize_operators(registry);
}

}  // namespace treadle
