// Turns products into their fused forms, which then take in what follows them.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "engines/cpu/optimizer.h"
#include "engines/cpu/products/formats.h"
#include "engines/cpu/products/rewrites/byte_constants.h"
#include "engines/cpu/products/rewrites/quantized_products.h"
#include "ops/fused_product/activation.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

using pattern::constant;
using pattern::either;
using pattern::maybe;
using pattern::op;

// The inputs and attributes of the node that `open_product` matched.
struct FusedProduct {
  const Node& node;
  Value* weights = node.input(1);
  Value* bias = node.input(2);
  Value* residual = node.input(3);
  Activation activation = {};

  explicit FusedProduct(const Match& match) : node(match.node("product")) {}

  // The axis of the output that a bias runs along, counted from the end.
  int64_t column_axis() const { return is_convolution(node) ? 1 - node.output()->type.rank() : -1; }
  int64_t weight_column_axis() const {
    return (is_convolution(node) ? !is_transposed_convolution(node) : has_transposed_weights(node)) ? 0 : 1;
  }

  // Nothing if the count is not known.
  std::optional<int64_t> columns() const {
    const Type& output = node.output()->type;
    if (is_convolution(node) && !output.has_rank) return std::nullopt;
    const Dim count = output.has_rank ? output.dim(column_axis()) : weights->type.dim(weight_column_axis());
    return count.is_constant() ? std::optional(count.value()) : std::nullopt;
  }

  // One number for each column, from a constant that varies along no other axis and does not widen the output.
  std::optional<Reals> per_column(const Value& numbers) const {
    const std::optional<int64_t> count = columns();
    const Shape& shape = numbers.constant().shape();
    const auto rank = std::ssize(shape);
    if (!count || rank > std::max<int64_t>(node.output()->type.rank(), 1)) return std::nullopt;
    for (int64_t axis = -rank; axis < 0; ++axis) {
      if (shape[rank + axis] != 1 && (axis != column_axis() || shape[rank + axis] != *count)) return std::nullopt;
    }
    const Reals values = read_as<float>(numbers.constant());
    return values.size() == 1 ? Reals(*count, values.front()) : values;
  }

  bool has_open_bias() const { return bias == nullptr || bias->is_constant(); }

  Value* build(Builder& graph) const {
    Attributes attributes = node.attributes;
    activation.write_to(attributes);
    return graph.add(node.op(), {node.input(0), weights, bias, residual, node.input(4), node.input(5), node.input(6)},
                     std::move(attributes));
  }
};

// A fused product whose result only the rest of the pattern reads.
Pattern any_product() {
  const auto of = [](std::string_view name) {
    return op(name,
              {"x", "weights", maybe("bias"), maybe("residual"), maybe("scales"), maybe("zero_points"), maybe("sums")});
  };
  return either({of("Linear"), of("QuantizedLinear"), of("ByteLinear"), of("ByteConv"), of("FusedConv"),
                 of("FusedConvTranspose")})
      .as("product");
}

// One that has no activation yet.
Pattern open_product() {
  return any_product().where([](const Value& value) {
    const Node* node = value.producer();
    return node != nullptr && node->attributes.has("activation") && node->attributes.text("activation") == "none";
  });
}

Value* list_constant(Builder& graph, const Reals& values) {
  return graph.constant(Tensor::of({std::ssize(values)}, values));
}

Rewrite linear_rewrite() {
  const auto matrix_of = [](DType dtype) {
    return constant("weights").where(
        [dtype](const Value& value) { return value.type.rank() == 2 && value.type.dtype == dtype; });
  };
  const Pattern matrix = either({matrix_of(DType::float32), op("Cast", {matrix_of(DType::float16)}).shared()});
  return {
      .name = "linear",
      .pattern = either({op("MatMul", {"x", matrix}), op("Gemm", {"x", matrix, maybe("bias")})}),
      .replace =
          [](const Match& match, Builder& graph) {
            const bool is_transposed = match.root().op() == "Gemm" && match.root().attributes.flag("transB");
            return graph.add("Linear", {match["x"], match["weights"], match["bias"]}, {{"transposed", is_transposed}});
          },
  };
}

Rewrite convolution_rewrite(const std::string& name) {
  return {
      .name = "fused_convolution",
      .pattern = op(name, {"x", "weights", maybe("bias")}),
      .replace =
          [name](const Match& match, Builder& graph) {
            return graph.add("Fused" + name, match.root().inputs(), match.root().attributes);
          },
  };
}

Value* fuse_bias(const Match& match, Builder& graph) {
  FusedProduct product(match);
  std::optional<Reals> shifts = product.per_column(*match["shift"]);
  if (!shifts || !product.has_open_bias()) return nullptr;
  if (product.bias != nullptr) {
    const Reals bias = read_as<float>(product.bias->constant());
    std::ranges::transform(*shifts, bias, shifts->begin(), std::plus());
  }
  product.bias = list_constant(graph, *shifts);
  return product.build(graph);
}

// Nothing if a scaled number would overflow, or lose its digits.
std::optional<Tensor> scaled_along(const Tensor& tensor, int64_t axis, const Reals& factors) {
  const TensorView view = tensor;
  Tensor scaled = tensor.clone();
  const int64_t inner = view.size(axis + 1, view.rank());
  float* number = scaled.values<float>().data();
  for (int64_t outer = view.size(0, axis); outer > 0; --outer) {
    for (const float factor : factors) {
      for (const float* end = number + inner; number != end; ++number) {
        const bool was_normal = std::isnormal(*number);
        *number *= factor;
        if (was_normal && !std::isnormal(*number)) return std::nullopt;
      }
    }
  }
  return scaled;
}

Value* fuse_scale(const Match& match, Builder& graph) {
  FusedProduct product(match);
  std::optional<Reals> factors = product.per_column(*match["scale"]);
  const int64_t axis = product.weight_column_axis();
  const Type& weight_type = product.weights->type;
  if (!factors || !product.has_open_bias() || product.residual != nullptr || !product.weights->is_constant() ||
      weight_type.dtype != DType::float32 || weight_type.dim(axis) != factors->size()) {
    return nullptr;
  }
  for (float& factor : *factors) {
    if (match.root().op() == "Div") factor = 1 / factor;
    if (!std::isnormal(factor)) return nullptr;
  }
  const std::optional<Tensor> weights = scaled_along(product.weights->constant(), axis, *factors);
  const std::optional<Tensor> bias =
      product.bias != nullptr ? scaled_along(product.bias->constant(), 0, *factors) : Tensor();
  if (!weights || !bias) return nullptr;
  product.weights = graph.constant(*weights);
  if (*bias) product.bias = graph.constant(*bias);
  return product.build(graph);
}

Value* fuse_residual(const Match& match, Builder& graph) {
  FusedProduct product(match);
  Value* addend = match["addend"];
  if (product.residual != nullptr || addend == match["product"] || !addend->type.same_shape(match["product"]->type)) {
    return nullptr;
  }
  product.residual = addend;
  return product.build(graph);
}

// The bound of a Clip, or nothing if it is not a constant number.
std::optional<float> clip_bound(const Value* bound, float if_absent) {
  if (bound == nullptr) return if_absent;
  const std::optional<double> number = scalar_of(bound);
  return number && !std::isnan(*number) ? std::optional(static_cast<float>(*number)) : std::nullopt;
}

std::optional<Activation> activation_for(const Node& node) {
  using Kind = Activation::Kind;
  const std::string& name = node.op();
  const Attributes& attributes = node.attributes;
  if (name == "Relu") return Activation::relu();
  if (name == "Sigmoid") return Activation{Kind::sigmoid};
  if (name == "Tanh") return Activation{Kind::tanh};
  if (name == "LeakyRelu") return Activation{Kind::leaky_relu, attributes.real("alpha")};
  if (name == "HardSigmoid") return Activation{Kind::hard_sigmoid, attributes.real("alpha"), attributes.real("beta")};
  if (name == "HardSwish") return Activation{Kind::hard_swish, 1.0F / 6, 0.5F};
  if (name == "Gelu") return Activation{attributes.text("approximate") == "tanh" ? Kind::gelu_tanh : Kind::gelu};
  if (name == "Swish" && attributes.real("alpha") == 1) return Activation{Kind::silu};
  if (name != "Clip") return std::nullopt;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::optional<float> low = clip_bound(node.input(1), -infinity);
  const std::optional<float> high = clip_bound(node.input(2), infinity);
  return low && high ? std::optional(Activation{Kind::clip, *low, *high}) : std::nullopt;
}

Value* with_activation(const Match& match, Builder& graph, std::optional<Activation> activation) {
  if (!activation) return nullptr;
  FusedProduct product(match);
  product.activation = *activation;
  return product.build(graph);
}

Rewrite activation_rewrite() {
  std::vector<Pattern> functions{op("Clip", {open_product(), maybe("low"), maybe("high")})};
  for (const char* name : {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Gelu", "Swish"}) {
    functions.push_back(op(name, {open_product()}));
  }
  return {
      .name = "activation",
      .pattern = either(std::move(functions)),
      .replace = [](const Match& match,
                    Builder& graph) { return with_activation(match, graph, activation_for(match.root())); },
  };
}

// x HardSigmoid(x), and x Clip(x + 3, 0, 6) / 6 as exporters write it without that operator.
Rewrite hard_swish_rewrite() {
  using pattern::scalar;
  const Pattern ramp = op("Clip", {op("Add", {"product", scalar(3)}), scalar(0), scalar(6)});
  const auto sixth = [](const Pattern& whole) {
    return either({op("Div", {whole, scalar(6)}), op("Mul", {whole, scalar(1.0 / 6)})});
  };
  return {
      .name = "hard_swish",
      .pattern = either({op("Mul", {open_product(), either({op("HardSigmoid", {"product"}).as("gate"), sixth(ramp)})}),
                         sixth(op("Mul", {open_product(), ramp}))}),
      .replace =
          [](const Match& match, Builder& graph) {
            Activation swish{Activation::Kind::hard_swish, 1.0F / 6, 0.5F};
            if (match["gate"] != nullptr) {
              swish.alpha = match.node("gate").attributes.real("alpha");
              swish.beta = match.node("gate").attributes.real("beta");
            }
            return with_activation(match, graph, swish);
          },
  };
}

Value* fuse_rounding(const Match& match, Builder& graph) {
  const std::optional<ByteScale> scale = byte_scale_of(match.root());
  if (!scale || quantized_from(*match["bytes"], *scale) == nullptr) return nullptr;
  const auto zero_point = static_cast<float>(scale->zero_point);
  const Activation before = Activation::of(match.node("product").attributes);
  // Exporters often keep a Relu that the quantiser's own limits repeat.
  const bool is_repeated = before.kind == Activation::Kind::clip && before.alpha <= -zero_point * scale->scale &&
                           before.beta >= (254.75F - zero_point) * scale->scale;
  if (before.kind != Activation::Kind::none && !is_repeated) return nullptr;
  return with_activation(match, graph, Activation{Activation::Kind::bytes, scale->scale, zero_point});
}

Rewrite rounding_rewrite() {
  const Pattern bytes = op("QuantizeLinear", {any_product(), "scale", maybe("zero_point")}).as("bytes");
  return {.name = "rounding",
          .pattern = op("DequantizeLinear", {bytes, "same_scale", maybe("same_zero_point")}),
          .replace = fuse_rounding};
}

}  // namespace

void fuse_products(Graph& partition) {
  use_byte_products(partition);
  const Rewrite rewrites[] = {
      dequantized_constant_rewrite(),
      linear_rewrite(),
      block_product_rewrite(),
      convolution_rewrite("Conv"),
      convolution_rewrite("ConvTranspose"),
      {.name = "bias", .pattern = op("Add", {open_product(), constant("shift")}), .replace = fuse_bias},
      {.name = "scale",
       .pattern =
           either({op("Mul", {open_product(), constant("scale")}), op("Div", {open_product(), constant("scale")})}),
       .replace = fuse_scale},
      {.name = "residual", .pattern = op("Add", {open_product(), "addend"}), .replace = fuse_residual},
      activation_rewrite(),
      hard_swish_rewrite(),
      rounding_rewrite(),
  };
  apply_rewrites(partition, rewrites);
  expand_byte_conversions(partition);
}

}  // namespace treadle::cpu
