// Moving and filling elements by their size alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/strided_copy.h"
#include "ops/tensor/arguments.h"
#include "treadle/extend/tensor_view.h"

namespace treadle {

inline std::byte* element_address(const TensorView& tensor, int64_t index) {
  return tensor.as<std::byte>() + index * static_cast<int64_t>(size_of(tensor.dtype));
}

// Copies `count` elements between tensors of one type.
inline void copy_run(const TensorView& source, int64_t from, const TensorView& target, int64_t to, int64_t count) {
  copy_bytes(element_address(target, to), element_address(source, from), count * size_of(source.dtype));
}

// Calls `work` with a size that the compiler knows, if it is a common one, so that a copy is a single move.
template <class Work>
void with_element_size(DType dtype, const Work& work) {
  const size_t size = size_of(dtype);
  if (size == 4) return work(std::integral_constant<size_t, 4>());
  size == 8 ? work(std::integral_constant<size_t, 8>()) : work(size);
}

inline void copy_all(const TensorView& source, const TensorView& target) {
  copy_run(source, 0, target, 0, source.size());
}

// Copies what lies at `position_of(index)` along an axis, for each index below `count`. Positions are counted from the
// front, and in range.
template <class PositionOf>
void take_positions(const TensorView& source, const AroundAxis& around, int64_t count, const PositionOf& position_of,
                    const TensorView& target) {
  for (int64_t row = 0; row < around.outer; ++row) {
    for (int64_t index = 0; index < count; ++index) {
      copy_run(source, (row * around.length + position_of(index)) * around.inner, target,
               (row * count + index) * around.inner, around.inner);
    }
  }
}

// Zero bytes are a zero, false or an empty string.
inline void clear_run(const TensorView& target, int64_t first, int64_t count) {
  std::fill_n(element_address(target, first), count * size_of(target.dtype), std::byte{0});
}

// Repeats the first element of `value`, or zero if that is absent.
inline void fill_with(const TensorView& value, const TensorView& target) {
  const int64_t count = target.size();
  if (!value || count == 0) return clear_run(target, 0, count);
  copy_run(value, 0, target, 0, 1);
  for (int64_t done = 1; done < count; done *= 2) copy_run(target, 0, target, done, std::min(done, count - done));
}

}  // namespace treadle
