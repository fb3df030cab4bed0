// Matrix products and convolutions of 8-bit tensors, summed exactly in int32.
#include "ops/definition.h"
#include "ops/neural/convolution.h"
#include "ops/neural/formula.h"
#include "ops/neural/matrix_product.h"
#include "ops/neural/shape_checks.h"

namespace treadle {
namespace {

constexpr DTypeSet byte_integers = DType::int8 | DType::uint8;
constexpr DTypeSet byte_numbers =
    byte_integers | DType::float8_e4m3fn | DType::float8_e4m3fnuz | DType::float8_e5m2 | DType::float8_e5m2fnuz;

// A scale or a zero point of the left factor is for all of it or for each row; a list stands for a column.
void require_row_parameter(Inference& op, size_t input, Dims matrix) {
  if (!op.has_input(input)) return;
  Dims shape = op.input(input).shape;
  if (shape.size() == 1 && matrix.size() > 1) shape.push_back(1);
  matrix.back() = 1;
  op.require_broadcasts_to(shape, matrix);
}

void require_column_parameter(Inference& op, size_t input, Dims matrix) {
  if (!op.has_input(input)) return;
  matrix[matrix.size() == 1 ? 0 : matrix.size() - 2] = 1;
  op.require_broadcasts_to(op.input(input).shape, matrix);
}

Value* as_scalar(Builder& graph, Value* parameter) {
  return parameter->type.rank() == 0 ? parameter : graph.add("Reshape", {parameter, graph.integers({})});
}

bool is_single(const Value* parameter) { return parameter->type.has_rank && parameter->type.size() == 1; }

// Shapes a parameter to broadcast along the rows of `matrix`.
Value* for_rows(Builder& graph, Value* parameter, Value* matrix) {
  if (parameter == nullptr) return nullptr;
  if (is_single(parameter) || matrix->type.rank() == 1) return as_scalar(graph, parameter);
  if (parameter->type.rank() > 1) return parameter;
  return graph.add(
      "Reshape",
      {parameter, graph.add("Concat", {dims_of(graph, parameter, 0, -2), graph.integers({-1, 1})}, {{"axis", 0}})});
}

Value* centered(Builder& graph, Value* x, Value* zero_point, DType dtype) {
  x = graph.cast(x, dtype);
  if (zero_point == nullptr) return x;
  Value* difference = graph.add("Sub", {x, graph.cast(zero_point, dtype)});
  // A column of zero points must not make a matrix of what turns out to be a vector.
  return x->type.has_rank ? difference : reshape_to(graph, difference, {dims_of(graph, x, 0)});
}

// `factor` is the scale of `sums` divided by that of the result.
Value* requantize(Builder& graph, Value* sums, Value* factor, Value* zero_point) {
  Value* scaled = graph.add("Mul", {graph.cast(sums, DType::float32), factor});
  return graph.add("QuantizeLinear", {scaled, graph.scalar(1, DType::float32), as_scalar(graph, zero_point)});
}

Value* scale_ratio(Builder& graph, Value* a, Value* b, Value* y) {
  return graph.add("Div", {graph.add("Mul", {widen(graph, a), widen(graph, b)}), widen(graph, as_scalar(graph, y))});
}

void infer_integer_product(Inference& op) {
  op.set_output(0, product_shape(op, op.input(0).shape, op.input(1).shape));
  require_row_parameter(op, 2, op.input(0).shape);
  require_column_parameter(op, 3, op.input(1).shape);
}

Values decompose_integer_product(Builder& graph, const Node& node) {
  Value* a = centered(graph, node.input(0), for_rows(graph, node.input(2), node.input(0)), DType::int32);
  return {graph.add("MatMul", {a, centered(graph, node.input(1), node.input(3), DType::int32)})};
}

void infer_linear_product(Inference& op) {
  op.set_output(0, product_shape(op, op.input(0).shape, op.input(3).shape));
  for (const size_t input : {1, 2}) require_row_parameter(op, input, op.input(0).shape);
  for (const size_t input : {4, 5}) require_column_parameter(op, input, op.input(3).shape);
  for (const size_t input : {6, 7}) require_size(op, input, 1);
  if (op.input(0).rank() == 1 || op.input(3).rank() == 1) {
    for (const size_t input : {1, 4}) require_size(op, input, 1);
  }
}

Values decompose_linear_product(Builder& graph, const Node& node) {
  Value* a = node.input(0);
  Value* b = node.input(3);
  Value* sums = byte_integers.contains(a->type.dtype) && byte_integers.contains(b->type.dtype)
                    ? graph.add("MatMulInteger", {a, b, node.input(2), node.input(5)})
                    : graph.add("MatMul", {centered(graph, a, for_rows(graph, node.input(2), a), DType::float32),
                                           centered(graph, b, node.input(5), DType::float32)});
  const bool has_vector = a->type.rank() == 1 || b->type.rank() == 1;
  Value* a_scale = has_vector ? as_scalar(graph, node.input(1)) : for_rows(graph, node.input(1), a);
  Value* b_scale = has_vector ? as_scalar(graph, node.input(4)) : node.input(4);
  Value* factor = scale_ratio(graph, a_scale, b_scale, node.input(6));
  Value* y = requantize(graph, sums, factor, node.input(7));
  // The scales must not add an axis to the product of what turns out to be a vector.
  return {sums->type.has_rank || factor->type.rank() == 0 ? y : reshape_to(graph, y, {dims_of(graph, sums, 0)})};
}

// One for all filters, or one for each.
void require_filter_parameter(Inference& op, size_t input, Dim filters) {
  if (op.has_input(input)) op.require_broadcasts_to(op.input(input).shape, {filters});
}

void infer_integer_convolution(Inference& op) {
  op.set_output(0, convolution_shape(op, op.input(0).shape, op.input(1).shape));
  require_size(op, 2, 1);
  require_filter_parameter(op, 3, op.input(1).dim(0));
}

void infer_linear_convolution(Inference& op) {
  op.set_output(0, convolution_shape(op, op.input(0).shape, op.input(3).shape));
  for (const size_t input : {1, 2, 6, 7}) require_size(op, input, 1);
  for (const size_t input : {4, 5}) require_filter_parameter(op, input, op.input(3).dim(0));
  require_shape(op, 8, {op.input(3).dim(0)});
}

Values decompose_linear_convolution(Builder& graph, const Node& node) {
  Value* sums = graph.add("ConvInteger", {node.input(0), node.input(3), node.input(2), node.input(5)}, node.attributes);
  const auto per_filter = [&](Value* list) {
    return along_axis(graph, graph.add("Reshape", {list, graph.integers({-1})}), node.input(3), 1);
  };
  if (node.input(8) != nullptr) sums = graph.add("Add", {sums, per_filter(node.input(8))});
  Value* factor = scale_ratio(graph, as_scalar(graph, node.input(1)), per_filter(node.input(4)), node.input(6));
  return {requantize(graph, sums, factor, node.input(7))};
}

// Two tensors, each with its scale and its zero point, and the scale and the zero point of the result.
std::vector<Slot> linear_inputs(const std::string& first, const std::string& second, DTypeSet quantized) {
  return {required(first, quantized, 'A'),
          required(first + "_scale", dtypes::floats, 'S'),
          required(first + "_zero_point", quantized, 'A'),
          required(second, quantized, 'B'),
          required(second + "_scale", dtypes::floats, 'S'),
          required(second + "_zero_point", quantized, 'B'),
          required("y_scale", dtypes::floats, 'S'),
          required("y_zero_point", quantized, 'Y')};
}

}  // namespace

void add_integer_products(Registry& registry) {
  registry.add_operator({
      .name = "MatMulInteger",
      .inputs = {required("A", byte_integers, 'A'), required("B", byte_integers, 'B'),
                 optional("a_zero_point", byte_integers, 'A'), optional("b_zero_point", byte_integers, 'B')},
      .outputs = {required("Y", DType::int32)},
      .infer = infer_integer_product,
      .decompose = decompose_integer_product,
      .is_heavy = true,
  });
  registry.add_operator({
      .name = "QLinearMatMul",
      .inputs = linear_inputs("a", "b", byte_numbers),
      .outputs = {required("y", byte_numbers, 'Y')},
      .infer = infer_linear_product,
      .decompose = decompose_linear_product,
      .is_heavy = true,
  });
  registry.add_operator({
      .name = "ConvInteger",
      .inputs = {required("x", byte_integers, 'A'), required("w", byte_integers, 'B'),
                 optional("x_zero_point", byte_integers, 'A'), optional("w_zero_point", byte_integers, 'B')},
      .outputs = {required("y", DType::int32)},
      .attributes = convolution_attributes(),
      .infer = infer_integer_convolution,
      .reference = [](Launch& op) { convolve(op, {}, op.input(2), op.input(3)); },
      .scratch = convolution_scratch,
      .is_heavy = true,
  });
  std::vector<Slot> inputs = linear_inputs("x", "w", byte_integers);
  inputs.push_back(optional("B", DType::int32));
  registry.add_operator({
      .name = "QLinearConv",
      .inputs = std::move(inputs),
      .outputs = {required("y", byte_integers, 'Y')},
      .attributes = convolution_attributes(),
      .infer = infer_linear_convolution,
      .decompose = decompose_linear_convolution,
      .is_heavy = true,
  });
}

}  // namespace treadle
