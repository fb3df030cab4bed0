// Lists of keys or labels that a node has as attributes, and looking elements up in them.
#pragma once

#include <initializer_list>
#include <string_view>

#include "ops/definition.h"

namespace treadle {

// The first of these attributes that is a list or tensor with elements, as a tensor of rank 1 that is valid as long as
// the attributes are. No tensor if there is none.
Tensor list_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names);

// For each element of `wanted`, its last position in `keys`, or -1. Both hold strings, or both numbers; those compare
// as integers unless the keys are floats, and NaN equals NaN.
Integers find_positions(const TensorView& keys, const TensorView& wanted);

// Copies one element between tensors of one element type.
void copy_element(const TensorView& from, int64_t from_index, const TensorView& to, int64_t to_index);

}  // namespace treadle
