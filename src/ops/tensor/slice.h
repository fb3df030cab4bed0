// Where the elements of a Slice lie in its input.
#pragma once

#include <cstdint>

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

}  // namespace treadle
