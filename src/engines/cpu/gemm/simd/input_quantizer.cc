#include "engines/cpu/gemm/input_quantizer.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/gemm/simd/input_quantizer.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/gemm/simd/dot_instructions-inl.h"
#include "engines/cpu/simd/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

ValueRange find_range(const float* x, int64_t count) {
  const Floats d;
  Vector lowest = hn::Zero(d);
  Vector highest = hn::Zero(d);
  // Zeros change nothing, and NaN is ignored as the second operand.
  const auto take = [&](Vector first, Vector second) HWY_ATTR {
    lowest = at_most(lowest, at_most(at_most(hn::Zero(d), first), second));
    highest = at_least(highest, at_least(at_least(hn::Zero(d), first), second));
  };
  for (; count >= 2 * float_lanes; count -= 2 * float_lanes, x += 2 * float_lanes) {
    take(hn::LoadU(d, x), hn::LoadU(d, x + float_lanes));
  }
  for (; count > 0; count -= float_lanes, x += float_lanes) {
    take(load_partial(d, x, std::min(count, float_lanes)), hn::Zero(d));
  }
  return {hn::GetLane(hn::MinOfLanes(d, lowest)), hn::GetLane(hn::MaxOfLanes(d, highest))};
}

// In the low half of each lane: x rounded to the nearest even integer, for an x below 2^15.
HWY_INLINE WordVector rounded_bits(Vector x) { return as_words(hn::Add(x, hn::Set(Floats(), 0x1.8p23F))); }

// Puts the even ones of each eight bytes before the odd ones.
HWY_INLINE void separate_bytes(const uint8_t* bytes, void* separated) {
  HWY_ALIGN static constexpr uint8_t order[] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  auto* target = static_cast<uint8_t*>(separated);
#if HWY_TARGET == HWY_SCALAR
  for (size_t index = 0; index < sizeof(order); ++index) target[index] = bytes[order[index]];
#else
  const hn::Full128<uint8_t> d;
  hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, bytes), hn::Load(d, order)), d, target);
#endif
}

HWY_INLINE float scale_of_group(const float* x) {
  constexpr float max_value = 127;
  const Floats d;
  // As integers, magnitudes keep their order and NaN is the largest.
  WordVector magnitudes = hn::Zero(Words());
#pragma GCC unroll 4
  for (int64_t k = 0; k < QuantizedGroup::size; k += float_lanes) {
    magnitudes = hn::Max(magnitudes, as_words(hn::Abs(hn::LoadU(d, x + k))));
  }
  const Vector largest = as_floats(hn::MaxOfLanes(Words(), magnitudes));
  const Vector scale =
      at_least(hn::Mul(largest, hn::Set(d, 1 / max_value)), hn::Set(d, std::numeric_limits<float>::min()));
  return hn::GetLane(hn::MulAdd(largest, hn::Zero(d), scale));
}

HWY_INLINE void round_group(const float* x, float factor, QuantizedGroup& group) {
  constexpr int vectors = std::min<int>(QuantizedGroup::size / float_lanes, 4);
  const Requantizer requantizer(0, /*is_signed=*/true);
  std::array<uint8_t, QuantizedGroup::size> values;
  WordVector sums = hn::Zero(Words());
  for (int64_t k = 0; k < QuantizedGroup::size; k += vectors * float_lanes) {
    Vector steps[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      steps[v] = hn::Mul(hn::LoadU(Floats(), x + k + v * float_lanes), hn::Set(Floats(), factor));
      sums = wrapping_add(sums, rounded_bits(steps[v]));
    }
    requantizer.store(steps, &values[k], vectors * float_lanes);
  }
  separate_bytes(values.data(), group.words.data());
  separate_bytes(&values[QuantizedGroup::size / 2], &group.words[group.words.size() / 2]);
  const int32_t sum = hn::GetLane(hn::SumOfLanes(Words(), hn::ShiftRight<16>(hn::ShiftLeft<16>(sums))));
  group.offset = -static_cast<int32_t>(default_zero_point(DType::uint32)) * sum;
}

// A group is one long chain of operations. Cut in two, those of several groups overlap.
void quantize_groups(const float* x, int64_t count, QuantizedGroup* groups) {
  std::array<float, 32> factors;
  for (int64_t some = 0; count > 0; count -= some, groups += some, x += some * QuantizedGroup::size) {
    some = std::min(count, std::ssize(factors));
    for (int64_t index = 0; index < some; ++index) {
      groups[index].scale = scale_of_group(x + index * QuantizedGroup::size);
      factors[index] = 1 / groups[index].scale;
    }
    for (int64_t index = 0; index < some; ++index)
      round_group(x + index * QuantizedGroup::size, factors[index], groups[index]);
  }
}

InputQuantizer list_functions() { return {find_range, quantize_groups}; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

InputQuantizer input_quantizer(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_functions), HWY_CHOOSE_NEON(list_functions),
                      HWY_CHOOSE_AVX2(list_functions), HWY_CHOOSE_AVX3(list_functions))();
}

}  // namespace treadle::cpu
#endif
