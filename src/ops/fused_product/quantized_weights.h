// How QuantizedLinear, ByteLinear and ByteConv hold their weights: (code - zero point) * scale.
//
// In QuantizedLinear the codes are uint8, or nibbles in uint32, which run along the depth with the lowest first. Scales
// and zero points are float32 matrices turned like the codes, with an entry for each `block_size` of the depth.
//
// In the other two each uint32 holds four int8 codes along the depth or the channels, and the last is filled up with
// zeros. Scales, zero points and the sums of the codes are lists with an entry for each column or filter.
#pragma once

#include <cstdint>

#include "treadle/dtype.h"

namespace treadle {

inline constexpr int64_t codes_per_word = 8;
inline constexpr int64_t bytes_per_word = 4;
// Deeper than any matrix, and far from overflowing.
inline constexpr int64_t most_block_size = int64_t{1} << 40;

constexpr int64_t codes_in(DType dtype) { return dtype == DType::uint32 ? codes_per_word : 1; }

// The middle of the codes' range.
constexpr float default_zero_point(DType dtype) { return dtype == DType::uint32 ? 8 : 128; }

// How an input is rounded to unsigned bytes: the attributes `input_scale` and `input_zero_point`. A scale of 0 stands
// for the one that DynamicQuantizeLinear finds in each run.
struct ByteScale {
  float scale = 0;
  uint8_t zero_point = 0;

  bool operator==(const ByteScale&) const = default;
};

}  // namespace treadle
