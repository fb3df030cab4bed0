// Winograd's convolution along one axis: 9 - n outputs of a filter of n taps from 8 products.
#pragma once

#include <array>
#include <cstdint>

#include "treadle/tensor.h"

namespace treadle::line_winograd {

inline constexpr int64_t positions = 8;
inline constexpr int64_t fewest_taps = 3;
inline constexpr int64_t most_taps = 7;

constexpr int64_t outputs_of_tile(int64_t taps) { return positions + 1 - taps; }

// Polynomials are evaluated at 0, at each of these and its negative, and at infinity, in that order.
inline constexpr std::array<float, 3> points = {1, 2, 0.5F};

// The polynomial x^4 - sum x^2 + product, which vanishes at the other two pairs of points.
struct OtherPairs {
  float sum;
  float product;
};

constexpr OtherPairs other_pairs(size_t pair) {
  const float a = points[(pair + 1) % 3] * points[(pair + 1) % 3];
  const float b = points[(pair + 2) % 3] * points[(pair + 2) % 3];
  return {a + b, a * b};
}

// The polynomial that vanishes at all three pairs is x^6 - 5.25 x^4 + 5.25 x^2 - 1.
inline constexpr float all_pairs_coefficient = 5.25F;

// From float32 [filters, channels, taps] to [filters, channels, 8].
Tensor transform_filters(const Tensor& filters);
// The matrix [8, taps] that takes transformed filters back.
Tensor inverse_filter_transform(int64_t taps);

}  // namespace treadle::line_winograd
