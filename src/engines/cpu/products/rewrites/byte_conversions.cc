// QuantizeLinear and DequantizeLinear outside products.
#include "engines/cpu/products/rewrites/byte_constants.h"
#include "engines/cpu/products/rewrites/quantized_products.h"

namespace treadle::cpu {
namespace {

// The codes less their zero point, as floats.
Value* centered_codes(Builder& graph, Value* x, ByteScale scale) {
  const auto number = [&](double value) { return graph.scalar(value, DType::float32); };
  Value* steps = scale.scale == 1 ? x : graph.add("Div", {x, number(scale.scale)});
  return graph.add("Round", {graph.add("Clip", {steps, number(-scale.zero_point), number(255 - scale.zero_point)})});
}

Value* zero_point_as_float(Builder& graph, const Node& conversion) {
  return graph.scalar(scalar_of(conversion.input(2)).value_or(0), DType::float32);
}

Value* expand_quantization(const Match& match, Builder& graph) {
  const Node& node = match.root();
  const std::optional<ByteScale> scale = byte_scale_of(node);
  if (!scale) return nullptr;
  Value* codes = graph.add("Add", {centered_codes(graph, match["x"], *scale), zero_point_as_float(graph, node)});
  return graph.cast(codes, node.output()->type.dtype);
}

Value* expand_dequantization(const Match& match, Builder& graph) {
  const Node& node = match.root();
  const std::optional<ByteScale> scale = byte_scale_of(node);
  if (!scale) return nullptr;
  Value* unrounded = quantized_from(*match["x"], *scale);
  Value* centered = unrounded != nullptr
                        ? centered_codes(graph, unrounded, *scale)
                        : graph.add("Sub", {graph.cast(match["x"], DType::float32), zero_point_as_float(graph, node)});
  return graph.add("Mul", {centered, graph.scalar(scale->scale, DType::float32)});
}

Pattern conversion_of(std::string_view name) { return pattern::op(name, {"x", "scale", pattern::maybe("zero_point")}); }

}  // namespace

Verdict check_byte_conversion(const Node& node) {
  if (byte_scale_of(node) || (node.op() == "DequantizeLinear" && ByteWeights::dequantized_by(node))) {
    return check_plain_formats(node);
  }
  return Verdict::no("needs constant weights, or one constant scale");
}

Rewrite dequantized_constant_rewrite() {
  return {
      .name = "dequantized_constant",
      .pattern = conversion_of("DequantizeLinear"),
      .replace = [](const Match& match, Builder& graph) -> Value* {
        const std::optional<ByteWeights> weights = ByteWeights::dequantized_by(match.root());
        return weights ? graph.constant(weights->dequantized()) : nullptr;
      },
  };
}

// In this order, a QuantizeLinear that only a DequantizeLinear reads is gone before its turn comes.
void expand_byte_conversions(Graph& partition) {
  const Rewrite rewrites[] = {
      {.name = "dequantization", .pattern = conversion_of("DequantizeLinear"), .replace = expand_dequantization},
      {.name = "quantization", .pattern = conversion_of("QuantizeLinear"), .replace = expand_quantization},
  };
  for (const Rewrite& rewrite : rewrites) apply_rewrites(partition, {&rewrite, 1});
}

}  // namespace treadle::cpu
