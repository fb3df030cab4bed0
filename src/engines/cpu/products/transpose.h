// Transposing a matrix of floats.
#pragma once

#include <cstdint>

#include "engines/cpu/instruction_set.h"

namespace treadle::cpu {

// Moves `source[row * source_stride + column]` to `target[column * target_stride + row]`.
void transpose_floats(InstructionSet set, const float* source, int64_t rows, int64_t columns, int64_t source_stride,
                      float* target, int64_t target_stride);

}  // namespace treadle::cpu
