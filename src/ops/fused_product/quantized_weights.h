// How QuantizedLinear holds its weights: (code - zero point) * scale.
//
// Codes are int8, uint8, or nibbles in uint32, which run along the depth with the lowest first. Scales and zero points
// are float32 matrices turned like the codes, with an entry for each `block_size` of the depth.
#pragma once

#include <cstdint>

#include "treadle/dtype.h"

namespace treadle {

inline constexpr int64_t codes_per_word = 8;
// Deeper than any matrix, and far from overflowing.
inline constexpr int64_t most_block_size = int64_t{1} << 40;

constexpr int64_t codes_in(DType dtype) { return dtype == DType::uint32 ? codes_per_word : 1; }

// The middle of the codes' range.
constexpr float default_zero_point(DType dtype) {
  if (dtype == DType::uint32) return 8;
  return dtype == DType::uint8 ? 128 : 0;
}

}  // namespace treadle
