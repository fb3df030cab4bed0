// Reordering axes.
#pragma once

#include <span>

#include "base/strided_copy.h"
#include "treadle/extend/attributes.h"

namespace treadle {

// For each output axis of a Transpose node, its input axis.
inline Shape transpose_order(const Attributes& attributes, int64_t rank) {
  Shape order;
  for (const int64_t axis : attributes.integers("perm")) order.push_back(axis < 0 ? axis + rank : axis);
  if (!order.empty()) return order;
  for (int64_t axis = rank; axis-- > 0;) order.push_back(axis);
  return order;
}

// Writes `source`, which has `shape`, with its axes in `order`.
inline void permuted_copy(std::span<const int64_t> shape, std::span<const int64_t> order, size_t element_size,
                          const void* source, void* target) {
  const Shape strides = row_major_strides(shape);
  Shape new_shape;
  Shape new_strides;
  for (const int64_t axis : order) {
    new_shape.push_back(shape[axis]);
    new_strides.push_back(strides[axis]);
  }
  strided_copy(new_shape, element_size, source, new_strides, target, row_major_strides(new_shape));
}

}  // namespace treadle
