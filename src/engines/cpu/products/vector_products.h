// Products of a vector and a matrix that is read as it lies: packing it would take longer than multiplying.
#pragma once

#include <cstdint>

#include "engines/cpu/instruction_set.h"

namespace treadle::cpu {

// `count` results, each a sum over `depth`. No result depends on which others are computed with it.
struct VectorProduct {
  const float* vector;
  const float* matrix;
  // Floats from one row of the matrix to the next.
  int64_t row_stride;
  int64_t depth;
  int64_t count;
  // One for each result, or null.
  const float* bias;
  float* output;
};

struct VectorProducts {
  // The matrix is [depth, count].
  void (*combine_rows)(const VectorProduct&);
  // The matrix is [count, depth].
  void (*dot_rows)(const VectorProduct&);
};

VectorProducts vector_products(InstructionSet set);

}  // namespace treadle::cpu
