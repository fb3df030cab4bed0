#include "engines/cpu/products/byte_rounding.h"

#include <algorithm>
#include <cmath>

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/byte_rounding.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/activate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

ValueRange find_range(const float* x, int64_t count) {
  const Floats d;
  Vector lowest = hn::Zero(d);
  Vector highest = hn::Zero(d);
  for (int64_t index = 0; index < count; index += float_lanes) {
    const Vector values = load_partial(d, x + index, std::min(count - index, float_lanes));
    lowest = at_most(lowest, values);
    highest = at_least(highest, values);
  }
  return {hn::GetLane(hn::MinOfLanes(d, lowest)), hn::GetLane(hn::MaxOfLanes(d, highest))};
}

void round_to_bytes(const float* x, int64_t count, ValueRange range, float* y) {
  constexpr float steps = 255;
  const Floats d;
  const float step = range.highest == range.lowest ? 1 : (range.highest - range.lowest) / steps;
  const float zero_point = std::nearbyint(std::min(steps, std::max(0.0F, -range.lowest / step)));
  const Vector scale = hn::Set(d, step);
  const Vector low = hn::Set(d, -zero_point);
  const Vector high = hn::Set(d, steps - zero_point);
  // In this order NaN becomes the lowest code, as it does in DynamicQuantizeLinear.
  const auto round = [=](Vector values) HWY_ATTR {
    return hn::Mul(hn::Round(at_most(at_least(low, hn::Div(values, scale)), high)), scale);
  };
  for (; count >= float_lanes; count -= float_lanes, x += float_lanes, y += float_lanes) {
    hn::StoreU(round(hn::LoadU(d, x)), d, y);
  }
  if (count > 0) store_partial(round(load_partial(d, x, count)), d, y, count);
}

ByteRounding list_passes() { return {find_range, round_to_bytes}; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

ByteRounding byte_rounding(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_passes), HWY_CHOOSE_NEON(list_passes), HWY_CHOOSE_AVX2(list_passes),
                      HWY_CHOOSE_AVX3(list_passes))();
}

}  // namespace treadle::cpu
#endif
