// The two passes of RoundToBytes.
#pragma once

#include <cstdint>

#include "engines/cpu/instruction_set.h"

namespace treadle::cpu {

// Includes 0, and ignores NaN.
struct ValueRange {
  float lowest = 0;
  float highest = 0;
};

struct ByteRounding {
  ValueRange (*find_range)(const float* x, int64_t count);
  // `y` may be `x`.
  void (*round)(const float* x, int64_t count, ValueRange range, float* y);
};

ByteRounding byte_rounding(InstructionSet set);

}  // namespace treadle::cpu
