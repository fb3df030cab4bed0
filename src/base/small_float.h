// The floating-point types narrower than float32.
#pragma once

#include <cstddef>
#include <cstdint>

#include "treadle/dtype.h"

namespace treadle {

void decode_small_floats(DType dtype, const std::byte* source, double* values, int64_t count);
// Rounds to nearest even; float8_e8m0fnu, which has no mantissa, rounds halves up. `saturate` concerns 8-bit types
// only.
void encode_small_floats(const double* values, DType dtype, std::byte* target, int64_t count, bool saturate);

}  // namespace treadle
