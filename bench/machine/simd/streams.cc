#include "machine/streams.h"

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "machine/simd/streams.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

float sum_of_streams(std::span<const float> floats, int streams) {
  constexpr size_t line = 16;
  constexpr size_t lines_in_step = 4;
  constexpr size_t ahead = 256;
  const hn::ScalableTag<float> d;
  const size_t length = floats.size() / streams / (line * lines_in_step) * (line * lines_in_step);
  hn::Vec<decltype(d)> sums[lines_in_step] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for (size_t offset = 0; offset < length; offset += line * lines_in_step) {
    for (int stream = 0; stream < streams; ++stream) {
      const float* source = floats.data() + stream * length + offset;
#pragma GCC unroll lines_in_step
      for (auto& sum : sums) {
        __builtin_prefetch(source + ahead);
        for (size_t lane = 0; lane < line; lane += hn::Lanes(d)) sum = hn::Add(sum, hn::LoadU(d, source + lane));
        source += line;
      }
    }
  }
  return hn::GetLane(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

float read_streams(InstructionSet set, std::span<const float> floats, int streams) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(sum_of_streams), HWY_CHOOSE_NEON(sum_of_streams),
                      HWY_CHOOSE_AVX2(sum_of_streams), HWY_CHOOSE_AVX3(sum_of_streams))(floats, streams);
}

}  // namespace treadle::cpu
#endif
