#include "ops/fused_product/activation.h"

#include <array>
#include <string_view>

#include "ops/definition.h"

namespace treadle {
namespace {

// In the order of `Activation::Kind`.
constexpr std::array<std::string_view, 11> activation_names{"none",       "clip",      "leaky_relu", "hard_sigmoid",
                                                            "hard_swish", "sigmoid",   "silu",       "tanh",
                                                            "gelu",       "gelu_tanh", "bytes"};

}  // namespace

Activation Activation::of(const Attributes& attributes) {
  const std::string& name = attributes.text("activation");
  const auto* found = std::ranges::find(activation_names, name);
  if (found == activation_names.end()) fail<ModelError>("there is no activation {}", quote(name));
  return {static_cast<Kind>(found - activation_names.begin()), attributes.real("alpha"), attributes.real("beta")};
}

void Activation::write_to(Attributes& attributes) const {
  attributes.set({"activation", activation_names[static_cast<size_t>(kind)]});
  attributes.set({"alpha", alpha});
  attributes.set({"beta", beta});
}

Value* Activation::build(Builder& builder, Value* x) const {
  const auto hard_sigmoid = [&] { return builder.add("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}}); };
  switch (kind) {
    case Kind::none: break;
    case Kind::clip: return builder.add("Clip", {x, builder.scalar_like(alpha, x), builder.scalar_like(beta, x)});
    case Kind::leaky_relu: return builder.add("LeakyRelu", {x}, {{"alpha", alpha}});
    case Kind::hard_sigmoid: return hard_sigmoid();
    case Kind::hard_swish: return builder.add("Mul", {x, hard_sigmoid()});
    case Kind::sigmoid: return builder.add("Sigmoid", {x});
    case Kind::silu: return builder.add("Mul", {x, builder.add("Sigmoid", {x})});
    case Kind::tanh: return builder.add("Tanh", {x});
    case Kind::gelu: return builder.add("Gelu", {x});
    case Kind::gelu_tanh: return builder.add("Gelu", {x}, {{"approximate", "tanh"}});
    case Kind::bytes: {
      Value* step = builder.scalar_like(alpha, x);
      Value* steps = builder.add(
          "Clip", {builder.add("Div", {x, step}), builder.scalar_like(-beta, x), builder.scalar_like(255 - beta, x)});
      return builder.add("Mul", {builder.add("Round", {steps}), step});
    }
  }
  return x;
}

}  // namespace treadle
