// Applies an activation to results in registers, or to those that have just been stored and so are still in the cache.
#if defined(TREADLE_ACTIVATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_ACTIVATE_INL_H
#undef TREADLE_ACTIVATE_INL_H
#else
#define TREADLE_ACTIVATE_INL_H
#endif

#include <span>

#include "engines/cpu/simd/vector_math-inl.h"
#include "ops/fused_product/activation.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t float_lanes = hn::MaxLanes(Floats());

// Whether loading and storing the first lanes alone costs nothing.
inline constexpr bool has_masks = HWY_TARGET == HWY_AVX3;

// Hides a value from the optimiser, which would otherwise derive more addresses from it than there are registers.
template <class T>
HWY_INLINE void keep_in_register(T& value) {
  asm("" : "+r"(value));
}

// Into the second-level cache. The address need not exist.
HWY_INLINE void fetch_later(const void* start, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside the array
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + bytes), 0, 2);
}

// Into the first-level cache. The address need not exist.
HWY_INLINE void fetch_soon(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// Left to choose among the instruction's forms, GCC moves sums between registers in an unrolled loop.
HWY_INLINE void add_product(Vector a, Vector b, Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // As an operand itself, an element of an array would stay in memory.
  auto total = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a.raw), "v"(b.raw));
  sum.raw = total;
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE Vector hard_sigmoid(Vector x, Vector slope, Vector shift) {
  return at_most(relu(Floats(), hn::MulAdd(x, slope, shift)), hn::Set(Floats(), 1.0F));
}

// Changes `columns` floats at each of the offsets from `data`, if the activation needs a pass of its own.
void activate_rows(const Activation& activation, float* data, std::span<const int64_t> offsets, int64_t columns);

HWY_INLINE bool needs_own_pass(const Activation& activation) {
  using enum Activation::Kind;
  return activation.kind != none && activation.kind != clip && activation.kind != hard_swish;
}

// The other activations are cheap enough to be part of each kernel. Calls `use(function)` once.
template <class Use>
HWY_INLINE void with_cheap_activation(const Activation& activation, const Use& use) {
  const Floats d;
  if (activation.kind == Activation::Kind::clip) {
    const Vector low = hn::Set(d, activation.alpha);
    const Vector high = hn::Set(d, activation.beta);
    use([=](Vector x) HWY_ATTR { return at_most(at_least(x, low), high); });
  } else if (activation.kind == Activation::Kind::hard_swish) {
    const Vector slope = hn::Set(d, activation.alpha);
    const Vector shift = hn::Set(d, activation.beta);
    use([=](Vector x) HWY_ATTR { return hn::Mul(x, hard_sigmoid(x, slope, shift)); });
  } else {
    use([](Vector x) HWY_ATTR { return x; });
  }
}

HWY_INLINE Vector activated(const Activation& activation, Vector x) {
  with_cheap_activation(activation, [&](const auto& function) HWY_ATTR { x = function(x); });
  return x;
}

// Masked stores are slow on AMD's processors with AVX2.
HWY_INLINE void store_lanes(Vector x, float* target, size_t lanes) {
  lanes == float_lanes ? hn::StoreU(x, Floats(), target) : store_partial(x, Floats(), target, lanes);
}

// The first lanes of each vector, which are not all, to the offsets from `target`.
void copy_partial_vectors(const float* vectors, size_t lanes, float* target, std::span<const int64_t> offsets);

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
