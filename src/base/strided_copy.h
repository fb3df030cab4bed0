// Moving elements by their size alone: the one loop behind transposes, slices, broadcasts and packing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "treadle/tensor.h"

namespace treadle {

// The same as memmove, without its cliff on Zen 3.
void copy_bytes(void* target, const void* source, size_t bytes);

// In elements.
Shape row_major_strides(std::span<const int64_t> shape);

// Copies each element of `shape` from `source` to `target`. Strides are in elements; those of the source may be zero or
// negative. Neither side need be aligned. Allocates nothing up to rank 6.
void strided_copy(std::span<const int64_t> shape, size_t element_size, const void* source,
                  std::span<const int64_t> source_strides, void* target, std::span<const int64_t> target_strides);

}  // namespace treadle
