#include "engines/cpu/products/transpose.h"

#include <algorithm>

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_TARGET == HWY_SCALAR
constexpr int64_t square_side = 1;

HWY_INLINE void transpose_square(const float* source, int64_t /*source_stride*/, float* target,
                                 int64_t /*target_stride*/) {
  *target = *source;
}
#else
constexpr int64_t square_side = 4;

HWY_INLINE void transpose_square(const float* source, int64_t source_stride, float* target, int64_t target_stride) {
  const hn::FixedTag<float, square_side> d;
  const auto a = hn::LoadU(d, source);
  const auto b = hn::LoadU(d, source + source_stride);
  const auto c = hn::LoadU(d, source + 2 * source_stride);
  const auto e = hn::LoadU(d, source + 3 * source_stride);
  const auto even_left = hn::InterleaveLower(d, a, c);
  const auto odd_left = hn::InterleaveLower(d, b, e);
  const auto even_right = hn::InterleaveUpper(d, a, c);
  const auto odd_right = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, even_left, odd_left), d, target);
  hn::StoreU(hn::InterleaveUpper(d, even_left, odd_left), d, target + target_stride);
  hn::StoreU(hn::InterleaveLower(d, even_right, odd_right), d, target + 2 * target_stride);
  hn::StoreU(hn::InterleaveUpper(d, even_right, odd_right), d, target + 3 * target_stride);
}
#endif

void transpose(const float* source, int64_t rows, int64_t columns, int64_t source_stride, float* target,
               int64_t target_stride) {
  // A band of rows fills whole cache lines of the target.
  constexpr int64_t band_rows = 16;
  const int64_t square_rows = rows - rows % square_side;
  const int64_t square_columns = columns - columns % square_side;
  for (int64_t band = 0; band < square_rows; band += band_rows) {
    const int64_t end = std::min(band + band_rows, square_rows);
    for (int64_t column = 0; column < square_columns; column += square_side) {
      for (int64_t row = band; row < end; row += square_side) {
        transpose_square(source + row * source_stride + column, source_stride, target + column * target_stride + row,
                         target_stride);
      }
    }
  }
  for (int64_t row = square_rows; row < rows; ++row) {
    for (int64_t column = 0; column < square_columns; ++column) {
      target[column * target_stride + row] = source[row * source_stride + column];
    }
  }
  for (int64_t column = square_columns; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row)
      target[column * target_stride + row] = source[row * source_stride + column];
  }
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

void transpose_floats(InstructionSet set, const float* source, int64_t rows, int64_t columns, int64_t source_stride,
                      float* target, int64_t target_stride) {
  pick_version(set, HWY_CHOOSE_FALLBACK(transpose), HWY_CHOOSE_NEON(transpose), HWY_CHOOSE_AVX2(transpose),
               HWY_CHOOSE_AVX3(transpose))(source, rows, columns, source_stride, target, target_stride);
}

}  // namespace treadle::cpu
#endif
