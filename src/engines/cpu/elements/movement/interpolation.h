// The inner loop of linear resizing.
#pragma once

#include <cstdint>
#include <span>

#include "engines/cpu/instruction_set.h"

namespace treadle::cpu {

// The two inputs along one axis that make an output, as offsets in elements.
struct LinearTap {
  int64_t offsets[2];
  float weights[2];
};

// Writes a run of `length` elements for each of `columns`, blended from that tap's two runs in each of the two rows
// that `rows` names. With `adds`, they are added to what `target` holds.
using RowInterpolation = void(const float* source, LinearTap rows, std::span<const LinearTap> columns, int64_t length,
                              bool adds, float* target);

RowInterpolation* row_interpolation_for(InstructionSet set);

}  // namespace treadle::cpu
