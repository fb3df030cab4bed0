// Files spell an integer layer in three ways: as MatMulInteger or ConvInteger with the arithmetic around it, as a
// QLinear operator that has been decomposed into that, or as a float32 product of dequantised operands.
#include <algorithm>
#include <cmath>
#include <functional>

#include "compiler/fuse/layers/layer_patterns.h"
#include "compiler/fuse/layers/quantization_rewrites.h"
#include "compiler/fuse/layers/quantized_constants.h"

namespace treadle {
namespace {

using namespace pattern;

bool convolves(const Node& product) { return product.op().starts_with("Conv"); }

// Lacks its weights.
Layer layer_like(const Node& product, Value* x) {
  if (convolves(product)) return {.op = std::string(fused_convolution), .x = x, .attributes = product.attributes};
  return {.op = std::string(fused_linear),
          .x = x,
          .attributes = {{"transposed", product.op() == "Gemm" && product.attributes.flag("transB")}}};
}

bool is_single_number(const Value* value) { return value->type.is_static() && value->type.size() == 1; }

// Repeats one number, or reshapes one for each column, to a list.
Value* as_column_list(Builder& graph, Value* numbers, int64_t columns) {
  if (numbers->is_constant()) {
    const Tensor& given = numbers->constant();
    if (given.size() == columns) return graph.constant(given.reshaped({columns}));
    const Tensor list = Tensor::uninitialized(given.dtype(), {columns});
    write_from(std::vector<double>(columns, element_as<double>(given)), list);
    return graph.constant(list);
  }
  Value* list = graph.add("Reshape", {numbers, graph.integers({-1})});
  return list->type.dim(0) == columns ? list : graph.add("Expand", {list, graph.integers({columns})});
}

Value* form_from_integers(const LayerLimits& limits, const Match& match, Builder& graph) {
  const Node& product = match.root();
  Layer layer = layer_like(product, match["x"]);
  layer.x_zero_point = match["x_zero_point"];
  const auto weights =
      QuantizedWeights::of(*match["weights"], layer.weight_column_axis(), nullptr, match["zero_points"]);
  if (!weights) return match.decline("its weights or their zero points are not constants");
  weights->give_to(layer, graph);
  return build_accepted(layer, graph, limits);
}

Value* form_from_dequantized(const LayerLimits& limits, const Match& match, Builder& graph) {
  const Node& product = match.root();
  const Quantization input = Quantization::of(match.node("dequantized"));
  Layer layer = layer_like(product, match["x"]);
  std::optional<QuantizedWeights> weights =
      QuantizedWeights::dequantized_by(match.node("weights"), layer.weight_column_axis());
  if (!weights || size_of(input.dtype) != 1 || (!convolves(product) && match["weights"]->type.rank() != 2))
    return nullptr;
  if (weights->column_axis != layer.weight_column_axis())
    return match.decline("its weights' scales do not run along its outputs");
  // The model's product is one of floats, which does not wrap around.
  if (!weights->sums_fit_int32(std::max(input.zero_point - input.lowest(), input.highest() - input.zero_point)))
    return match.decline("its sums might not fit 32 bits");
  Value* addend = match["bias"];
  if (product.op() == "Gemm") {
    const Attributes& attributes = product.attributes;
    if (attributes.flag("transA") || attributes.real("alpha") != 1 || attributes.real("beta") != 1) return nullptr;
  }
  for (float& scale : weights->scales) {
    const bool was_normal = std::isnormal(scale);
    scale *= input.scale;
    if (was_normal && !std::isnormal(scale))
      return match.decline("the product of its scales is too large or too small");
  }
  weights->give_to(layer, graph);
  layer.x_zero_point = graph.scalar(input.zero_point, input.dtype);
  layer.weight_scales = list_constant(graph, weights->scales);
  if (addend != nullptr && (convolves(product) || addend->type.same_shape(layer.weight_scales->type)))
    layer.bias = std::exchange(addend, nullptr);
  Value* result = build_accepted(layer, graph, limits);
  return result != nullptr && addend != nullptr ? graph.add("Add", {result, addend}) : result;
}

// Gives the columns of an integer layer whose sums are not scaled yet.
std::optional<int64_t> unscaled_columns(const Layer& layer) {
  return layer.is_integer() && layer.weight_scales == nullptr ? column_count(layer) : std::nullopt;
}

Value* fold_integer_bias(const LayerLimits& limits, const Match& match, Builder& graph) {
  Layer layer = Layer::of(match.node("layer"));
  const std::optional<int64_t> columns = unscaled_columns(layer);
  if (!columns || layer.bias != nullptr || !varies_by_column_only(match.node("layer"), *match["shift"])) return nullptr;
  layer.bias = as_column_list(graph, match["shift"], *columns);
  return build_accepted(layer, graph, limits);
}

Value* fold_sum_scales(const LayerLimits& limits, const Match& match, Builder& graph) {
  Layer layer = Layer::of(match.node("layer"));
  const std::optional<int64_t> columns = unscaled_columns(layer);
  Value* input_scale = match["input_scale"];
  if (!columns || match.root().output()->type.dtype != DType::float32 ||
      !varies_by_column_only(match.node("layer"), *match["all_scales"]) ||
      (input_scale != nullptr && !is_single_number(input_scale))) {
    return nullptr;
  }
  layer.x_scale = input_scale;
  layer.weight_scales = as_column_list(graph, input_scale != nullptr ? match["scales"] : match["all_scales"], *columns);
  return build_accepted(layer, graph, limits);
}

// Whether quantising alone limits a value as this Relu or Clip does.
bool is_implied_by(const Quantization& quantization, const Node& limit) {
  const auto steps_at = [&](size_t input, double if_absent) {
    const Value* bound = limit.input(input);
    const double number = bound != nullptr ? scalar_of(bound).value_or(NAN) : if_absent;
    return std::nearbyint(static_cast<float>(number) / quantization.scale) +
           static_cast<float>(quantization.zero_point);
  };
  return steps_at(1, limit.op() == "Relu" ? 0 : -INFINITY) <= static_cast<float>(quantization.lowest()) &&
         steps_at(2, INFINITY) >= static_cast<float>(quantization.highest());
}

// Gives nothing if a number would overflow, or lose its digits.
std::optional<Reals> divided(const Value& numbers, float divisor) {
  Reals quotients = read_as<float>(numbers.constant());
  for (float& number : quotients) {
    if (std::isnormal(number) && !std::isnormal(number / divisor)) return std::nullopt;
    number /= divisor;
  }
  return quotients;
}

// The result's scale joins those of the sums, as it does in QLinearConv, which spares each output a division.
Value* fold_output_scale(const LayerLimits& limits, const Match& match, Builder& graph) {
  Layer layer = Layer::of(match.node("layer"));
  Quantization output = Quantization::of(match.root());
  const bool has_float_bias = layer.bias != nullptr && layer.bias->type.dtype == DType::float32;
  if (!layer.is_integer() || layer.weight_scales == nullptr || output.scale == 1 ||
      !layer.weight_scales->is_constant() || (has_float_bias && !layer.bias->is_constant())) {
    return nullptr;
  }
  const std::optional<Reals> scales = divided(*layer.weight_scales, output.scale);
  const std::optional<Reals> bias = has_float_bias ? divided(*layer.bias, output.scale) : Reals();
  if (!scales || !bias) return nullptr;
  layer.weight_scales = list_constant(graph, *scales);
  if (has_float_bias) layer.bias = list_constant(graph, *bias);
  output.scale = 1;
  Value* result = build_accepted(layer, graph, limits);
  return result != nullptr ? output.quantize(graph, result) : nullptr;
}

}  // namespace

bool has_integer_layer_form(const Node& product) {
  const int64_t rank = product.input(1)->type.rank();
  const Value* zero_points = product.input(3);
  return product.input(1)->is_constant() && (convolves(product) ? rank >= 3 : rank == 2) &&
         (product.input(2) == nullptr || is_single_number(product.input(2))) &&
         (zero_points == nullptr || (zero_points->is_constant() && zero_points->type.rank() <= 1));
}

void form_integer_layers(Graph& partition, const LayerLimits& limits) {
  const auto with_limits = [&](auto replace) { return std::bind_front(replace, std::cref(limits)); };
  const std::vector<Pattern> integers{"x", "weights", maybe("x_zero_point"), maybe("zero_points")};
  const Pattern x = op("Dequantize", {"x"}).shared().as("dequantized");
  const Pattern weights = op("DequantizeLinear", {"values", "scales", maybe("zero_points")}).shared().as("weights");
  const Pattern scales =
      either({op("Mul", {"input_scale", constant("scales")}).shared(), "any_scales"}).as("all_scales");
  const Rewrite rewrites[] = {
      {.name = "integer_layer",
       .pattern = either({op("MatMulInteger", integers), op("ConvInteger", integers)}),
       .when = [](const Match& match) { return has_integer_layer_form(match.root()); },
       .replace = with_limits(form_from_integers)},
      {.name = "dequantized_layer",
       .pattern = either({op("MatMul", {x, weights}), op("Gemm", {x, weights, maybe("bias")}),
                          op("Conv", {x, weights, maybe("bias")})}),
       .replace = with_limits(form_from_dequantized)},
      {.name = "integer_bias",
       .pattern = op("Add", {open_layer(), "shift"}),
       .replace = with_limits(fold_integer_bias)},
      {.name = "sum_scales",
       .pattern = op("Mul", {op("Cast", {open_layer()}), scales}),
       .replace = with_limits(fold_sum_scales)},
      {.name = "implied_clip",
       .pattern =
           op("Quantize", {either({op("Relu", {"x"}), op("Clip", {"x", maybe("low"), maybe("high")})}).as("limited")}),
       .when = [](const Match& match) { return is_implied_by(Quantization::of(match.root()), match.node("limited")); },
       .replace = [](const Match& match,
                     Builder& graph) { return Quantization::of(match.root()).quantize(graph, match["x"]); }},
      {.name = "output_scale", .pattern = op("Quantize", {open_layer()}), .replace = with_limits(fold_output_scale)},
  };
  apply_rewrites(partition, rewrites);
}

}  // namespace treadle
