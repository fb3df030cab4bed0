// The plain matrix product behind the reference kernels, and the shape rule of a batched one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/work_meter.h"
#include "treadle/extend/inference.h"

namespace treadle {

// NumPy's rule for `a @ b`, checked.
Dims product_shape(Inference& op, const Dims& a, const Dims& b);

// Adds a [rows, depth] times b [depth, columns] to c. Each sum runs in the order of its terms.
template <class T>
void add_product(WorkMeter& meter, const T* a, const T* b, T* c, int64_t rows, int64_t depth, int64_t columns) {
  // A block of b that stays in the cache while all rows pass over it.
  constexpr int64_t block_depth = 32;
  constexpr int64_t block_columns = 256;
  for (int64_t first_column = 0; first_column < columns; first_column += block_columns) {
    const int64_t width = std::min(block_columns, columns - first_column);
    for (int64_t first_term = 0; first_term < depth; first_term += block_depth) {
      const int64_t last_term = std::min(first_term + block_depth, depth);
      for (int64_t row = 0; row < rows; ++row) {
        meter.add((last_term - first_term) * width);
        T* __restrict sums = c + row * columns + first_column;
        for (int64_t term = first_term; term < last_term; ++term) {
          const T factor = a[row * depth + term];
          const T* __restrict terms = b + term * columns + first_column;
          for (int64_t column = 0; column < width; ++column) sums[column] += factor * terms[column];
        }
      }
    }
  }
}

// Calls `work` with a zero of the type in which products of `dtype` are summed. Unsigned sums wrap as signed ones
// should, without being undefined.
template <class Work>
void with_sum_type(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::float64: return work(double{});
    case DType::int32:
    case DType::uint32: return work(uint32_t{});
    case DType::int64:
    case DType::uint64: return work(uint64_t{});
    default: return work(float{});
  }
}

}  // namespace treadle
