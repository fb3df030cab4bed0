// Short forms for whole vectors of floats, and loops over them.
#if defined(TREADLE_ROWS_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_ROWS_LANES_INL_H
#undef TREADLE_ROWS_LANES_INL_H
#else
#define TREADLE_ROWS_LANES_INL_H
#endif

#include <algorithm>
#include <limits>
#include <type_traits>

#include "engines/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr int64_t lanes = hn::MaxLanes(floats);
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

// A count that is known to fill a vector.
using AllLanes = std::integral_constant<int64_t, lanes>;

HWY_INLINE Vector splat(float value) { return hn::Set(floats, value); }
HWY_INLINE Vector load(const float* source) { return hn::LoadU(floats, source); }
HWY_INLINE void store(Vector value, float* target) { hn::StoreU(value, floats, target); }
HWY_INLINE float total(Vector value) { return hn::GetLane(hn::SumOfLanes(floats, value)); }

// In these three, `count` is positive and may exceed the lanes.
HWY_INLINE Vector load_some(const float* source, int64_t count) {
  return lanes == 1 || count >= lanes ? load(source) : load_partial(floats, source, count);
}

HWY_INLINE void store_some(Vector value, float* target, int64_t count) {
  lanes == 1 || count >= lanes ? store(value, target) : store_partial(value, floats, target, count);
}

// The first lanes of `value`, then `rest`.
HWY_INLINE Vector first_or(Vector value, int64_t count, float rest) {
  return count >= lanes ? value : hn::IfThenElse(hn::FirstN(floats, count), value, splat(rest));
}

// Calls `body(offset, count)` for each vector of `size` floats.
template <class Body>
HWY_INLINE void for_vectors(int64_t size, const Body& body) {
  int64_t offset = 0;
  for (; offset + lanes <= size; offset += lanes) body(offset, AllLanes());
  if (lanes > 1 && offset < size) body(offset, size - offset);
}

// Unrolled, so that arrays indexed by it live in registers.
template <int Count, class Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 16
  for (int index = 0; index < Count; ++index) body(index);
}

// The even or the odd lanes of `low`, then those of `high`.
template <bool Odd>
HWY_INLINE Vector alternate_lanes(Vector low, [[maybe_unused]] Vector high) {
#if HWY_TARGET == HWY_SCALAR
  return low;
#else
  return Odd ? hn::ConcatOdd(floats, high, low) : hn::ConcatEven(floats, high, low);
#endif
}

// Stores the transpose of a square of vectors.
HWY_INLINE void transpose(const Vector* square, float* target) {
  Vector rows[lanes];
  unrolled<lanes>([&](int i) HWY_ATTR { rows[i] = square[i]; });
  // Each round rotates the bits of an element's index by one.
#pragma GCC unroll 4
  for (int round = 1; round < lanes; round *= 2) {
    Vector next[lanes];
    unrolled<lanes / 2>([&](int i) HWY_ATTR {
      next[i] = alternate_lanes<false>(rows[2 * i], rows[2 * i + 1]);
      next[i + lanes / 2] = alternate_lanes<true>(rows[2 * i], rows[2 * i + 1]);
    });
    unrolled<lanes>([&](int i) HWY_ATTR { rows[i] = next[i]; });
  }
  unrolled<lanes>([&](int i) HWY_ATTR { store(rows[i], target + i * lanes); });
}

// Lane i is the sum of the lanes of `square[i]`. Overwrites the square.
template <int Count = lanes>
HWY_INLINE Vector sum_of_each(Vector* square) {
  if constexpr (Count == 1) {
    return square[0];
  } else {
    unrolled<Count / 2>([&](int i) HWY_ATTR {
      square[i] = hn::Add(alternate_lanes<false>(square[2 * i], square[2 * i + 1]),
                          alternate_lanes<true>(square[2 * i], square[2 * i + 1]));
    });
    return sum_of_each<Count / 2>(square);
  }
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
