// NumPy's broadcasting of data.
#pragma once

#include <span>
#include <vector>

#include "base/strided_copy.h"
#include "treadle/extend/tensor_view.h"

namespace treadle {

// The strides, in elements, at which a tensor of shape `from` is read as one of shape `to`.
inline Shape broadcast_strides(std::span<const int64_t> from, std::span<const int64_t> to) {
  Shape strides(to.size(), 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    const int64_t size = from[from.size() - back];
    if (size != 1) strides[to.size() - back] = stride;
    stride *= size;
  }
  return strides;
}

inline void broadcast_copy(std::span<const int64_t> from, const void* source, std::span<const int64_t> to, void* target,
                           size_t element_size) {
  strided_copy(to, element_size, source, broadcast_strides(from, to), target, row_major_strides(to));
}

// As `read_as`, under the shape of `like`.
template <class T>
std::vector<T> read_broadcast(const TensorView& tensor, const TensorView& like) {
  std::vector<T> values = read_as<T>(tensor);
  if (tensor.size() == like.size()) return values;
  std::vector<T> spread(static_cast<size_t>(like.size()));
  broadcast_copy(tensor.shape, values.data(), like.shape, spread.data(), sizeof(T));
  return spread;
}

}  // namespace treadle
