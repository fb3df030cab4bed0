// Where the elements of a Slice lie in its input.
#pragma once

#include <cstdint>
#include <optional>

#include "treadle/extend/kernel.h"

namespace treadle {

// In elements: the output element at `index` is the input's at `offset + sum(index * strides)`.
struct SliceWindow {
  int64_t offset = 0;
  Shape strides;
};

// For a Slice node whose output is not empty. Reads the data of all inputs but the first, and allocates nothing up to
// rank 6.
SliceWindow slice_window(const Operands& operands);

// Where a Slice node starts, if it is known to take neighbouring positions of this axis alone, whose size is a
// constant.
std::optional<int64_t> first_sliced_position(const Node& slice, int64_t axis);

}  // namespace treadle
