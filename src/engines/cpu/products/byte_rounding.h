// Rounding floats to 8 bits, for the kernels that multiply integers.
#pragma once

#include <array>
#include <cstdint>

#include "engines/cpu/instruction_set.h"
#include "ops/fused_product/quantized_weights.h"
#include "treadle/extend/threads.h"

namespace treadle::cpu {

// Neighbours in a row, as signed bytes with a scale of their own.
struct RoundedGroup {
  static constexpr int64_t size = 32;

  // Of each eight codes first the even ones, which meet the low nibbles of a word of weights, then the odd ones.
  std::array<int32_t, size / bytes_per_word> words;
  float scale;
  // The sum of the codes, times minus the default zero point of a nibble.
  int32_t offset;
};

// Includes 0, and ignores NaN.
struct ValueRange {
  float lowest = 0;
  float highest = 0;
};

struct ByteRounding {
  ValueRange (*find_range)(const float* x, int64_t count);
  // To the numbers that the bytes stand for. `y` may be `x`.
  void (*round)(const float* x, int64_t count, ByteScale scale, float* y);
  // Fills the last word up with the zero point.
  void (*to_bytes)(const float* x, int64_t count, ByteScale scale, uint8_t* bytes);
  // A group with an infinity or NaN gets NaN as its scale.
  void (*to_groups)(const float* x, int64_t count, RoundedGroup* groups);

  // What DynamicQuantizeLinear would choose.
  ByteScale measure(const float* x, int64_t count, const Threads& threads) const;
};

ByteRounding byte_rounding(InstructionSet set);

}  // namespace treadle::cpu
