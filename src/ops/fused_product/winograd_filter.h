// Winograd's F(4 x 4, 3 x 3): a tile of 4 x 4 outputs of a 3 x 3 convolution from 36 products instead of 144.
#pragma once

#include <cstdint>

#include "treadle/tensor.h"

namespace treadle::winograd {

inline constexpr int64_t output_side = 4;
inline constexpr int64_t filter_side = 3;
inline constexpr int64_t side = output_side + filter_side - 1;

// Polynomials are evaluated at 0, near, -near, far, -far and infinity, in that order. These two, whose powers are exact
// in float32, keep the transforms better conditioned than 1 and 2 do.
inline constexpr float near = 0.625F;
inline constexpr float far = 1.5F;

// From float32 [filters, channels, 3, 3] to [filters, channels, 6, 6]: each filter g becomes G g G'.
Tensor transform_filters(const Tensor& filters);
// A left inverse of G.
Tensor inverse_filter_transform();

}  // namespace treadle::winograd
