// Reading an input that a node may leave out.
#pragma once

#include <cstdint>
#include <vector>

#include "treadle/extend/tensor_view.h"

namespace treadle {

// The elements, or `count` times `fallback` if the tensor is absent.
inline std::vector<double> read_or_fill(const TensorView& tensor, int64_t count, double fallback = 0) {
  return tensor ? read_as<double>(tensor) : std::vector<double>(count, fallback);
}

}  // namespace treadle
