// The function that a fused product applies to each of its results, and how a node's attributes spell it.
#pragma once

#include <cstdint>
#include <limits>

namespace treadle {

class Attributes;
class Builder;
class Value;

struct Activation {
  enum class Kind : uint8_t {
    none,
    clip,          // to [alpha, beta]
    leaky_relu,    // with the slope alpha
    hard_sigmoid,  // of alpha * x + beta
    hard_swish,    // x times that
    sigmoid,
    silu,
    tanh,
    gelu,
    gelu_tanh,
    bytes,  // the nearest number that a byte with the scale alpha and the zero point beta stands for
  };

  Kind kind = Kind::none;
  float alpha = 0;
  float beta = 0;

  static Activation relu() { return {Kind::clip, 0, std::numeric_limits<float>::infinity()}; }
  // From `activation`, `alpha` and `beta`. Throws `ModelError` for an unknown name.
  static Activation of(const Attributes& attributes);
  void write_to(Attributes& attributes) const;
  // Builds the same function from standard operators.
  Value* build(Builder& builder, Value* x) const;
};

}  // namespace treadle
