// MaxPool of 8-bit integers.
#include <limits>

#include "engines/cpu/pool/sliding_window.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/pool/simd/integer_maximum.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// Takes channels that fill a vector of `D`. The last vector overlaps the one before it.
template <class D>
void pool_in_vectors(const SlidingWindow& job, Part pixels) {
  using T = hn::TFromD<D>;
  constexpr int64_t lanes = hn::MaxLanes(D());
  const auto* const input = static_cast<const T*>(job.input);
  const int64_t channels = job.channels;
  const int64_t width = job.axes.back().output;
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    PixelWindow window(job, pixel);
    for (const int64_t end = std::min(round_up(pixel + 1, width), pixels.end); pixel < end; ++pixel, window.advance()) {
      for (int64_t next = 0; next < channels; next += lanes) {
        const int64_t channel = std::min(next, channels - lanes);
        auto largest = hn::Set(D(), std::numeric_limits<T>::lowest());
        window.for_each_tap([&](int64_t /*row*/, int64_t /*column*/, int64_t offset)
                                HWY_ATTR { largest = hn::Max(largest, hn::LoadU(D(), input + offset + channel)); });
        hn::StoreU(largest, D(), static_cast<T*>(job.epilogue.output) + pixel * job.output_pitch + channel);
      }
    }
  }
}

template <class T>
void pool_maximum(const SlidingWindow& job, Part pixels) {
  if (job.channels >= int64_t{hn::MaxLanes(hn::ScalableTag<T>())})
    return pool_in_vectors<hn::ScalableTag<T>>(job, pixels);
  job.channels >= 16 ? pool_in_vectors<hn::CappedTag<T, 16>>(job, pixels)
                     : pool_in_vectors<hn::CappedTag<T, 1>>(job, pixels);
}

WindowFunction* choose_pool(DType dtype) { return dtype == DType::int8 ? pool_maximum<int8_t> : pool_maximum<uint8_t>; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

WindowFunction* integer_maximum_function(InstructionSet set, DType dtype) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(choose_pool), HWY_CHOOSE_NEON(choose_pool), HWY_CHOOSE_AVX2(choose_pool),
                      HWY_CHOOSE_AVX3(choose_pool))(dtype);
}

}  // namespace treadle::cpu
#endif
