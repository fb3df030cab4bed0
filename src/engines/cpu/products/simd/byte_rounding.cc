#include "engines/cpu/products/byte_rounding.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/byte_rounding.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/byte_dot-inl.h"
#include "engines/cpu/simd/steps-inl.h"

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

// The codes less the zero point. NaN becomes the lowest, as it does in QuantizeLinear.
HWY_INLINE Steps<false> steps_of(ByteScale scale) {
  const auto zero_point = static_cast<float>(scale.zero_point);
  return {scale.scale, -zero_point, 255 - zero_point};
}

// In the lowest byte of each lane: x rounded to the nearest even integer, for an x below 2^22.
HWY_INLINE WordVector rounded_bits(Vector x) { return as_words(hn::Add(x, hn::Set(Floats(), 0x1.8p23F))); }

HWY_INLINE void store_low_bytes(WordVector words, uint8_t* bytes) {
  const hn::Rebind<uint8_t, Floats> d;
  hn::StoreU(hn::TruncateTo(d, hn::BitCast(hn::RebindToUnsigned<Floats>(), words)), d, bytes);
}

void round_in_floats(const float* x, int64_t count, ByteScale scale, float* y) {
  const Floats d;
  const Steps<false> steps = steps_of(scale);
  const auto round = [&](Vector values) HWY_ATTR { return hn::Mul(steps.rounded(values), hn::Set(d, scale.scale)); };
  for (; count >= float_lanes; count -= float_lanes, x += float_lanes, y += float_lanes) {
    hn::StoreU(round(hn::LoadU(d, x)), d, y);
  }
  if (count > 0) store_partial(round(load_partial(d, x, count)), d, y, count);
}

void round_to_bytes(const float* x, int64_t count, ByteScale scale, uint8_t* bytes) {
  const Floats d;
  const Steps<false> steps = steps_of(scale);
  const auto store = [&](Vector values, uint8_t* target) HWY_ATTR {
    store_low_bytes(hn::Add(rounded_bits(steps.unrounded(values)), hn::Set(Words(), scale.zero_point)), target);
  };
  const int64_t whole = count / std::max(float_lanes, bytes_per_word) * std::max(float_lanes, bytes_per_word);
  for (int64_t index = 0; index < whole; index += float_lanes) store(hn::LoadU(d, x + index), bytes + index);
  if (whole == count) return;
  std::array<uint8_t, std::max(float_lanes, bytes_per_word)> rest{};
  rest.fill(scale.zero_point);
  for (int64_t index = whole; index < count; index += float_lanes) {
    store(load_partial(d, x + index, std::min(count - index, float_lanes)), &rest[index - whole]);
  }
  for (int64_t index = whole; index < count; index += bytes_per_word) {
    std::memcpy(bytes + index, &rest[index - whole], bytes_per_word);
  }
}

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

void round_to_groups(const float* x, int64_t count, RoundedGroup* groups) {
  constexpr float largest_code = 127;
  const Floats d;
  for (RoundedGroup* group = groups; group != groups + count; ++group, x += RoundedGroup::size) {
    // As integers, magnitudes keep their order and NaN is the largest.
    WordVector magnitudes = hn::Zero(Words());
#pragma GCC unroll 4
    for (int64_t k = 0; k < RoundedGroup::size; k += float_lanes) {
      magnitudes = hn::Max(magnitudes, as_words(hn::Abs(hn::LoadU(d, x + k))));
    }
    const Vector largest = as_floats(hn::MaxOfLanes(Words(), magnitudes));
    const Vector scale =
        at_least(hn::Mul(largest, hn::Set(d, 1 / largest_code)), hn::Set(d, std::numeric_limits<float>::min()));
    const Vector factor = hn::Div(hn::Set(d, 1.0F), scale);
    std::array<uint8_t, RoundedGroup::size> codes;
    WordVector sums = hn::Zero(Words());
#pragma GCC unroll 4
    for (int64_t k = 0; k < RoundedGroup::size; k += float_lanes) {
      const WordVector bits = rounded_bits(hn::Mul(hn::LoadU(d, x + k), factor));
      store_low_bytes(bits, &codes[k]);
      sums = hn::Add(sums, hn::ShiftRight<24>(hn::ShiftLeft<24>(bits)));
    }
    separate_bytes(codes.data(), group->words.data());
    separate_bytes(&codes[RoundedGroup::size / 2], &group->words[group->words.size() / 2]);
    group->scale = hn::GetLane(hn::MulAdd(largest, hn::Zero(d), scale));
    group->offset =
        -static_cast<int32_t>(default_zero_point(DType::uint32)) * hn::GetLane(hn::SumOfLanes(Words(), sums));
  }
}

ByteRounding list_passes() { return {find_range, round_in_floats, round_to_bytes, round_to_groups}; }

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
