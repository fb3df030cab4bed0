#include "engines/cpu/elements/movement/interpolation.h"

#include <algorithm>

#include "engines/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/elements/simd/interpolation.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

void interpolate_row(const float* source, LinearTap rows, std::span<const LinearTap> columns, int64_t length, bool adds,
                     float* target) {
  const float* upper = source + rows.offsets[0];
  const float* lower = source + rows.offsets[1];
  if (length == 1) {
    for (const auto& [at, weights] : columns) {
      const float value = rows.weights[0] * (weights[0] * upper[at[0]] + weights[1] * upper[at[1]]) +
                          rows.weights[1] * (weights[0] * lower[at[0]] + weights[1] * lower[at[1]]);
      *target = adds ? *target + value : value;
      ++target;
    }
    return;
  }
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (const auto& [at, weights] : columns) {
    const auto upper_left = hn::Set(d, rows.weights[0] * weights[0]);
    const auto upper_right = hn::Set(d, rows.weights[0] * weights[1]);
    const auto lower_left = hn::Set(d, rows.weights[1] * weights[0]);
    const auto lower_right = hn::Set(d, rows.weights[1] * weights[1]);
    for (int64_t index = 0; index < length; index += lanes) {
      const int64_t count = std::min(lanes, length - index);
      auto sum = adds ? load_partial(d, target + index, count) : hn::Zero(d);
      sum = hn::MulAdd(upper_left, load_partial(d, upper + at[0] + index, count), sum);
      sum = hn::MulAdd(upper_right, load_partial(d, upper + at[1] + index, count), sum);
      sum = hn::MulAdd(lower_left, load_partial(d, lower + at[0] + index, count), sum);
      sum = hn::MulAdd(lower_right, load_partial(d, lower + at[1] + index, count), sum);
      store_partial(sum, d, target + index, count);
    }
    target += length;
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

RowInterpolation* row_interpolation_for(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(interpolate_row), HWY_CHOOSE_NEON(interpolate_row),
                      HWY_CHOOSE_AVX2(interpolate_row), HWY_CHOOSE_AVX3(interpolate_row));
}

}  // namespace treadle::cpu
#endif
