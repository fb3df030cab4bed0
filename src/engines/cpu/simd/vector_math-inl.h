// Float32 functions on Highway's vectors that hold for every float (infinities, NaN and denormals included), and loads
// and stores of the first lanes alone.
//
// Errors are stated for any instruction set, in units in the last place (ulp) of the exact result.
// The coefficients are minimax fits on the stated intervals.
#if defined(TREADLE_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_VECTOR_MATH_INL_H
#undef TREADLE_VECTOR_MATH_INL_H
#else
#define TREADLE_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The first `count` lanes, at most all; the others are zero. Touches no memory past them.
template <class D>
HWY_INLINE hn::Vec<D> load_partial(D d, const hn::TFromD<D>* source, size_t count) {
  if constexpr (!HWY_MEM_OPS_MIGHT_FAULT || (HWY_TARGET == HWY_AVX2 && sizeof(*source) >= 4)) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, source);
  } else {
    HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    for (size_t lane = 0; lane < hn::MaxLanes(d) && lane < count; ++lane) lanes[lane] = source[lane];
    return hn::Load(d, lanes);
  }
}

// Stores the first `count` lanes, at most all. Touches no memory past them.
template <class D>
HWY_INLINE void store_partial(hn::Vec<D> value, D d, hn::TFromD<D>* target, size_t count) {
  if constexpr (!HWY_MEM_OPS_MIGHT_FAULT || (HWY_TARGET == HWY_AVX2 && sizeof(*target) >= 4)) {
    hn::BlendedStore(value, hn::FirstN(d, count), d, target);
  } else {
    HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())];
    hn::Store(value, d, lanes);
    for (size_t lane = 0; lane < hn::MaxLanes(d) && lane < count; ++lane) target[lane] = lanes[lane];
  }
}

// Keeps a NaN in `x` and ignores one in `low`.
template <class V>
HWY_INLINE V at_least(V x, V low) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // The instruction gives its second operand if either is NaN.
  return hn::Max(low, x);
#else
  return hn::IfThenElse(hn::Lt(x, low), low, x);
#endif
}

// Keeps a NaN in `x` and ignores one in `high`.
template <class V>
HWY_INLINE V at_most(V x, V high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(high, x);
#else
  return hn::IfThenElse(hn::Gt(x, high), high, x);
#endif
}

// The result is NaN if either operand is.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}

// The result is NaN if either operand is.
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

template <class D, class V>
HWY_INLINE V relu(D d, V x) {
  return at_least(x, hn::Zero(d));
}

namespace math_detail {

// The coefficients are in ascending order.
template <class D, class V, class... Rest>
HWY_INLINE V polynomial(D d, [[maybe_unused]] V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return hn::Set(d, first);
  } else {
    return hn::MulAdd(polynomial(d, x, rest...), x, hn::Set(d, first));
  }
}

// Adding this to a small float rounds it to an integer, and leaves that, with the exponent's bias, in the low bits.
inline constexpr float rounder = 0x1.8p23F + 127;

// 2^n from n + rounder, for n in [-126, 127].
template <class D, class V>
HWY_INLINE V power_of_two(D d, V rounded) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
}

// e^r - 1, where x = n ln 2 + r and `rounded` is n + rounder.
template <class D, class V>
HWY_INLINE V reduced_expm1(D d, V x, V& rounded) {
  rounded = hn::MulAdd(x, hn::Set(d, 1.44269504F), hn::Set(d, rounder));
  const V n = hn::Sub(rounded, hn::Set(d, rounder));
  // The first part of ln 2 has so few bits that its product with n is exact.
  const V r = hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::MulAdd(n, hn::Set(d, -0.693359375F), x));
  // The polynomial is fitted on [-ln 2 / 2, ln 2 / 2].
  const V tail = polynomial(d, r, 0.49999997F, 0.16666546F, 0.041667435F, 0.008366272F, 0.0013870696F);
  return hn::MulAdd(hn::Mul(r, r), tail, r);
}

// 1 - e^x for x in [-87, 0], without cancellation near 0.
template <class D, class V>
HWY_INLINE V one_minus_exp(D d, V x) {
  V rounded;
  const V fraction = reduced_expm1(d, x, rounded);
  const V scale = power_of_two(d, rounded);
  return hn::NegMulAdd(scale, fraction, hn::Sub(hn::Set(d, 1.0F), scale));
}

}  // namespace math_detail

// This is a little faster than `exp`, but takes only x <= 89 or NaN, which is all that a softmax needs.
template <class D, class V>
HWY_INLINE V exp_without_overflow(D d, V x) {
  using math_detail::rounder;
  V rounded;
  const V fraction = hn::Add(math_detail::reduced_expm1(d, x, rounded), hn::Set(d, 1.0F));
  const V n = hn::Sub(rounded, hn::Set(d, rounder));
  // Zeroing before scaling spares masked scores the processor's slow path for underflow.
  const auto vanishes = hn::Lt(x, hn::Set(d, -104.0F));
#if HWY_TARGET == HWY_AVX3
  if constexpr (hn::MaxLanes(D()) == 16) return V{_mm512_maskz_scalef_ps(hn::Not(vanishes).raw, fraction.raw, n.raw)};
#endif
  // Two factors reach the denormals and the top binade, which one cannot.
  const V first = hn::MulAdd(n, hn::Set(d, 0.5F), hn::Set(d, rounder));
  const V second = hn::Add(hn::Sub(rounded, first), hn::Set(d, rounder));
  const V scaled = hn::Mul(hn::IfThenZeroElse(vanishes, fraction), math_detail::power_of_two(d, first));
  return hn::IfThenZeroElse(vanishes, hn::Mul(scaled, math_detail::power_of_two(d, second)));
}

// The error is at most 1.5 ulp.
template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  return exp_without_overflow(d, at_most(x, hn::Set(d, 89.0F)));
}

// The error is at most 1.5 ulp.
template <class D, class V>
HWY_INLINE V log(D d, V x) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const hn::RebindToSigned<D> di;
  const auto is_denormal = hn::Lt(x, hn::Set(d, std::numeric_limits<float>::min()));
  const V normal = hn::IfThenElse(is_denormal, hn::Mul(x, hn::Set(d, 0x1p23F)), x);

  // x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const auto root_of_half = hn::Set(di, 0x3F3504F3);
  const auto offset = hn::Sub(hn::BitCast(di, hn::Abs(normal)), root_of_half);
  const V n = hn::Sub(hn::ConvertTo(d, hn::ShiftRight<23>(offset)), hn::IfThenElseZero(is_denormal, hn::Set(d, 23.0F)));
  const V f = hn::Sub(hn::BitCast(d, hn::Add(hn::And(offset, hn::Set(di, 0x7FFFFF)), root_of_half)), hn::Set(d, 1.0F));
  const V tail = math_detail::polynomial(d, f, -0.5F, 0.3333333F, -0.2500082F, 0.20001243F, -0.1662341F, 0.1420154F,
                                         -0.1315955F, 0.12762485F, -0.076369405F);
  const V small = hn::MulAdd(hn::Mul(f, f), tail, hn::Mul(n, hn::Set(d, -2.12194440e-4F)));
  V result = hn::MulAdd(n, hn::Set(d, 0.693359375F), hn::Add(small, f));

  result = hn::IfThenElse(hn::Lt(x, hn::Set(d, infinity)), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -infinity), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Set(d, std::numeric_limits<float>::quiet_NaN()), result);
}

// The error is at most 3 ulp.
template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V a = at_most(hn::Abs(x), hn::Set(d, 10.0F));
  const V gap = math_detail::one_minus_exp(d, hn::Mul(a, hn::Set(d, -2.0F)));
  return hn::CopySign(hn::Div(gap, hn::Sub(hn::Set(d, 2.0F), gap)), x);
}

// The error is at most 4 ulp.
template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  const V a = at_most(hn::Abs(x), hn::Set(d, 4.0F));
  // ln(erfc a) / a + 1 on [0, 4].
  const V slope = math_detail::polynomial(d, a, -0.12837917F, -0.63661516F, -0.10282924F, 0.01937993F, -0.00030921286F,
                                          -0.0011614645F, 0.00034351958F, -3.482074e-05F);
  return hn::CopySign(math_detail::one_minus_exp(d, hn::MulSub(slope, a, a)), x);
}

// The error is at most 3 ulp.
template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = exp_without_overflow(d, hn::Or(x, hn::SignBit(d)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), small, one), hn::Add(one, small));
}

namespace math_detail {

// x / (1 + 2^t). The power needs no denormals, since it is added to 1, and from 2^128 on it is infinite.
template <class D, class V>
HWY_INLINE V over_one_plus_exp2(D d, V x, V t) {
  t = at_most(at_least(t, hn::Set(d, -30.0F)), hn::Set(d, 128.0F));
  const V rounded = hn::Add(t, hn::Set(d, rounder));
  const V r = hn::Sub(t, hn::Sub(rounded, hn::Set(d, rounder)));
  // 2^r on [-1/2, 1/2].
  const V fraction = polynomial(d, r, 1.0F, 0.693147F, 0.24022247F, 0.055507112F, 0.009671294F, 0.0013269406F);
  return hn::Div(x, hn::MulAdd(fraction, power_of_two(d, rounded), hn::Set(d, 1.0F)));
}

}  // namespace math_detail

// The sigmoid within 2e-7, which for a gate is as good as `sigmoid` and costs half as much.
template <class D, class V>
HWY_INLINE V logistic(D d, V x) {
  return math_detail::over_one_plus_exp2(d, hn::Set(d, 1.0F), hn::Mul(x, hn::Set(d, -1.44269504F)));
}

// x sigmoid(alpha x), within 2e-7 |x|. As in the formula, minus infinity gives NaN; so it does in both forms of gelu.
template <class D, class V>
HWY_INLINE V silu(D d, V x, float alpha = 1) {
  return math_detail::over_one_plus_exp2(d, x, hn::Mul(x, hn::Set(d, -1.44269504F * alpha)));
}

// x (1 + erf(x / sqrt 2)) / 2, within 2e-7 |x|.
template <class D, class V>
HWY_INLINE V gelu(D d, V x) {
  using math_detail::polynomial;
  const V limit = hn::Set(d, 6.0F);
  const V a = hn::Min(hn::Abs(x), limit);
  // The binary logarithm of the normal distribution's tail beyond a, on [0, 6].
  const V exponent = polynomial(d, a, -1.0F, -1.1511117F, -0.45913586F, -0.052753855F, 0.0074785072F, -0.00047996585F,
                                -3.605827e-05F, 6.4552514e-06F);
  const V rounded = hn::Add(exponent, hn::Set(d, math_detail::rounder));
  const V r = hn::Sub(exponent, hn::Sub(rounded, hn::Set(d, math_detail::rounder)));
  // 2^r on [-1/2, 1/2].
  const V fraction = polynomial(d, r, 1.0F, 0.693147F, 0.24022247F, 0.055507112F, 0.009671294F, 0.0013269406F);
  const V tail = hn::IfThenElseZero(hn::Lt(a, limit), hn::Mul(fraction, math_detail::power_of_two(d, rounded)));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(hn::Set(d, 1.0F), tail)));
}

// x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, within 2e-7 |x|.
template <class D, class V>
HWY_INLINE V gelu_tanh(D d, V x) {
  // The exponent is minus twice the argument of tanh, over ln 2.
  const V exponent = hn::Mul(x, math_detail::polynomial(d, hn::Mul(x, x), -2.30220820F, -0.102943240F));
  return math_detail::over_one_plus_exp2(d, x, exponent);
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
