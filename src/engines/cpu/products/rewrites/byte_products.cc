// The three ways in which files spell a product of bytes: after dynamic quantisation, with constant zero points, and as
// a float32 product of dequantised operands.
#include "engines/cpu/products/rewrites/byte_constants.h"
#include "engines/cpu/products/rewrites/quantized_products.h"
#include "engines/cpu/products/sliding_window.h"

namespace treadle::cpu {
namespace {

bool convolves(const Node& product) { return product.op().starts_with("Conv"); }

int64_t column_axis_of(const Node& product) {
  return convolves(product) || (product.op() == "Gemm" && product.attributes.flag("transB")) ? 0 : 1;
}

bool has_byte_kernel(const Node& product) {
  const int64_t rank = product.input(1)->type.rank();
  if (!convolves(product)) return rank == 2;
  return product.attributes.integer("group") == 1 && product.input(0)->type.has_rank && rank <= 2 + most_spatial_axes;
}

// With a stated scale, the rounding can join what makes `x`.
Value* round_to_bytes(Builder& graph, Value* x, ByteScale scale) {
  if (scale.scale == 0) return graph.add("RoundToBytes", {x});
  Value* step = graph.scalar(scale.scale, DType::float32);
  Value* zero_point = graph.scalar(scale.zero_point, DType::uint8);
  return graph.add("DequantizeLinear", {graph.add("QuantizeLinear", {x, step, zero_point}), step, zero_point});
}

// In the place of `product`. A convolution with groups is float32, on the rounded input.
Value* build_byte_product(Builder& graph, const Node& product, Value* x, ByteScale scale, const ByteWeights& weights,
                          Value* bias) {
  const auto with_scale = [&](Attributes attributes) {
    attributes.set({"input_scale", scale.scale});
    attributes.set({"input_zero_point", int64_t{scale.zero_point}});
    return attributes;
  };
  if (!has_byte_kernel(product)) {
    Value* rounded = round_to_bytes(graph, x, scale);
    return graph.add("Conv", {rounded, graph.constant(weights.dequantized()), bias}, product.attributes);
  }
  Values inputs = weights.as_inputs(graph, x);
  inputs[2] = bias;
  return convolves(product) ? graph.add("ByteConv", inputs, with_scale(product.attributes))
                            : graph.add("ByteLinear", inputs, with_scale({}));
}

std::optional<ByteWeights> integer_weights(const Node& product, const Value* scales) {
  if (!convolves(product) && !has_byte_kernel(product)) return std::nullopt;
  return ByteWeights::of(*product.input(1), column_axis_of(product), scales, product.input(3));
}

Value* replace_dynamic_product(const Match& match, Builder& graph) {
  const Node& quantizer = match.node("bytes");
  const Node& product = match.node("sums");
  const std::optional<ByteWeights> weights = integer_weights(product, match["scales"]);
  // A list of scales would run along the last axis of an image.
  if (!weights || match["input_scale"] != quantizer.output(1) || product.input(2) != quantizer.output(2) ||
      (convolves(product) && !scalar_of(match["scales"]))) {
    return nullptr;
  }
  Value* y = build_byte_product(graph, product, match["x"], {}, *weights, nullptr);
  if (match["bias"] == nullptr) return y;
  return graph.add("Add", {y, graph.add("Mul", {graph.cast(match["bias"], DType::float32), match["all_scales"]})});
}

// The bytes become floats that count steps, and so are rounded to the same bytes again.
Value* replace_static_product(const Match& match, Builder& graph) {
  const Node& product = match.node("sums");
  const std::optional<ByteWeights> weights = integer_weights(product, nullptr);
  const std::optional<uint8_t> zero_point = unsigned_zero_point(match["bytes"]->type.dtype, product.input(2));
  if (!weights || !zero_point) return nullptr;
  const ByteScale scale{1, *zero_point};
  Value* x = quantized_from(*match["bytes"], scale);
  if (x == nullptr) {
    x = graph.add("Sub", {graph.cast(match["bytes"], DType::float32),
                          graph.scalar(scalar_of(product.input(2)).value_or(0), DType::float32)});
  }
  Value* y = build_byte_product(graph, product, x, scale, *weights, nullptr);
  if (match["bias"] == nullptr) return y;
  const Tensor& bias = match["bias"]->constant();
  return graph.add("Add", {y, graph.constant(Tensor::of(bias.shape(), read_as<float>(bias)))});
}

bool is_single(const Value* zero_point) {
  return zero_point == nullptr ||
         (zero_point->type.has_rank && zero_point->type.rank() <= 1 && zero_point->type.size() == 1);
}

bool has_float_form(const Node& product) {
  return is_single(product.input(2)) && (is_single(product.input(3)) || integer_weights(product, nullptr));
}

// For operands or zero points that only the run will tell. Floats count exactly while the sums stay below 2^24, which
// they must up to a depth of 258, and beyond that they round as the Cast would.
Value* replace_with_float_product(const Match& match, Builder& graph) {
  const Node& product = match.node("sums");
  if (!has_float_form(product)) return nullptr;
  const auto centered = [&](size_t operand) {
    Value* codes = graph.cast(product.input(operand), DType::float32);
    Value* zero_point = product.input(operand + 2);
    return zero_point != nullptr ? graph.add("Sub", {codes, graph.cast(zero_point, DType::float32)}) : codes;
  };
  const std::optional<ByteWeights> weights = integer_weights(product, nullptr);
  const Values operands{centered(0), weights ? graph.constant(weights->dequantized()) : centered(1)};
  Value* y = graph.add(convolves(product) ? "Conv" : "MatMul", operands, product.attributes);
  return match["bias"] != nullptr ? graph.add("Add", {y, graph.cast(match["bias"], DType::float32)}) : y;
}

Value* replace_dequantized_product(const Match& match, Builder& graph) {
  const Node& product = match.root();
  const int64_t column_axis = column_axis_of(product);
  const std::optional<ByteWeights> weights = ByteWeights::dequantized_by(match.node("weights"), column_axis);
  const std::optional<ByteScale> scale = byte_scale_of(match.node("x"));
  if (!weights || weights->column_axis != column_axis || !scale || !has_byte_kernel(product)) return nullptr;
  Value* unrounded = quantized_from(*match["bytes"], *scale);
  return build_byte_product(graph, product, unrounded != nullptr ? unrounded : match["x"], *scale, *weights,
                            match["bias"]);
}

}  // namespace

Verdict check_integer_product(const Node& node) {
  return has_float_form(node) ? check_plain_formats(node)
                              : Verdict::no("takes a list of zero points only for constant weights");
}

void use_byte_products(Graph& partition) {
  using pattern::constant;
  using pattern::either;
  using pattern::maybe;
  using pattern::op;
  const auto sums_of = [](const Pattern& bytes) {
    const std::vector<Pattern> inputs{bytes, "codes", maybe("input_zero_point"), maybe("zero_points")};
    return either({op("MatMulInteger", inputs), op("ConvInteger", inputs)}).as("sums");
  };
  const Pattern dynamic_sums = sums_of(op("DynamicQuantizeLinear", {"x"}).shared().as("bytes"));
  const Pattern x = op("DequantizeLinear", {"bytes", "input_scale", maybe("input_zero_point")}).shared().as("x");
  const Pattern weights = op("DequantizeLinear", {"codes", "scales", maybe("zero_points")}).shared().as("weights");
  const auto gives_floats = [](const Match& match) { return match.root().output()->type.dtype == DType::float32; };
  const Rewrite rewrites[] = {
      {.name = "dynamic_byte_product",
       .pattern = op("Mul", {op("Cast", {either({dynamic_sums, op("Add", {dynamic_sums, "bias"})})}),
                             op("Mul", {"input_scale", constant("scales")}).shared().as("all_scales")}),
       .replace = replace_dynamic_product},
      {.name = "static_byte_product",
       .pattern = op("Cast", {either({sums_of("bytes"), op("Add", {sums_of("bytes"), constant("bias")})})}),
       .when = gives_floats,
       .replace = replace_static_product},
      {.name = "dequantized_byte_product",
       .pattern = either({op("MatMul", {x, weights}), op("Gemm", {x, weights, maybe("bias")}),
                          op("Conv", {x, weights, maybe("bias")})}),
       .replace = replace_dequantized_product},
  };
  apply_rewrites(partition, rewrites);
  const Rewrite last_resort{.name = "float_product_of_bytes",
                            .pattern = op("Cast", {either({sums_of("bytes"), op("Add", {sums_of("bytes"), "bias"})})}),
                            .when = gives_floats,
                            .replace = replace_with_float_product};
  apply_rewrites(partition, {&last_resort, 1});
}

}  // namespace treadle::cpu
