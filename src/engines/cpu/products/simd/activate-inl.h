// Applies an activation to results that have just been stored, and so are still in the first-level cache.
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

// Changes `columns` floats at each of the offsets from `data`. It does not clip: kernels do that in registers.
void activate_rows(const Activation& activation, float* data, std::span<const int64_t> offsets, int64_t columns);

HWY_INLINE bool needs_own_pass(const Activation& activation) { return activation.kind > Activation::Kind::clip; }

// Clips if the activation does, and else changes nothing.
class Clipper {
 public:
  HWY_INLINE explicit Clipper(const Activation& activation) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const bool clips = activation.kind == Activation::Kind::clip;
    low_ = hn::Set(Floats(), clips ? activation.alpha : -infinity);
    high_ = hn::Set(Floats(), clips ? activation.beta : infinity);
  }
  HWY_INLINE Vector operator()(Vector x) const { return at_most(at_least(x, low_), high_); }

 private:
  Vector low_;
  Vector high_;
};

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
