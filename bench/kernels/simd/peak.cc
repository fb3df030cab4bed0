#include "kernels/peak.h"

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

double multiply_adds() {
  // As many chains as hide the latency of all units, and still fit the registers.
  constexpr int chains = HWY_TARGET == HWY_NEON ? 24 : 12;
  constexpr int steps = 300'000;
  const hn::ScalableTag<float> d;
  // The compiler can neither foresee this nor drop what is written to it.
  volatile float opaque = 0.5F;
  const auto factor = hn::Set(d, opaque);
  hn::Vec<decltype(d)> sums[chains];
#pragma GCC unroll 24
  for (auto& sum : sums) sum = hn::Set(d, opaque);
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
#pragma GCC unroll 24
  for (const auto& sum : sums) opaque = hn::GetLane(sum);
  return 2.0 * steps * chains * static_cast<double>(hn::Lanes(d));
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

double run_multiply_adds(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(multiply_adds), HWY_CHOOSE_NEON(multiply_adds),
                      HWY_CHOOSE_AVX2(multiply_adds), HWY_CHOOSE_AVX3(multiply_adds))();
}

}  // namespace treadle::cpu
#endif
