// What the kernels of matrix products and of convolutions share.
#pragma once

#include <cmath>

#include "engine/kernel_table.h"

namespace treadle::cuda {

inline bool has_activation(const Node& node) {
  return node.attributes.has("activation") && node.attributes.text("activation") != "none";
}

// The one activation that the library computes exactly.
inline void set_relu(Attributes& attributes) {
  attributes.set({"activation", "clip"});
  attributes.set({"alpha", 0.0F});
  attributes.set({"beta", INFINITY});
}

inline Verdict check_product(const Node& node) {
  if (node.input(1)->type.dtype != node.input(0)->type.dtype) return Verdict::no("the weights have another type");
  const Attributes& attributes = node.attributes;
  if (has_activation(node) &&
      (attributes.text("activation") != "clip" || attributes.real("alpha") != 0 || attributes.real("beta") != INFINITY))
    return Verdict::no("the only activation of a product is ReLU");
  return Verdict::yes();
}

// One product in the node's element type, with its activation, and no sizes or addresses yet.
inline Product product_for(const Node& node, const Precision& precision) {
  Product product{};
  product.batch = 1;
  product.type = node.input(0)->type.dtype;
  product.allows_tf32 = precision.allows_tf32;
  product.epilogue.has_relu = has_activation(node) ? 1 : 0;
  return product;
}

// Null for an absent tensor.
inline void* element_at(const TensorView& tensor, int64_t offset) {
  return tensor ? tensor.as<std::byte>() + offset * static_cast<int64_t>(size_of(tensor.dtype)) : nullptr;
}

}  // namespace treadle::cuda
