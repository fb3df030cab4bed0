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
