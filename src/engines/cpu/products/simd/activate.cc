#include <cstring>

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/activate.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/activate-inl.h"
#include "engines/cpu/simd/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

void copy_partial_vectors(const float* vectors, size_t lanes, float* target, std::span<const int64_t> offsets) {
#pragma GCC unroll 4
  for (size_t count = float_lanes / 2; count > 0; count /= 2) {
    if ((lanes & count) == 0) continue;
    for (size_t row = 0; row < offsets.size(); ++row) {
      std::memcpy(target + offsets[row], vectors + row * float_lanes, count * sizeof(float));
    }
    vectors += count;
    target += count;
  }
}

void activate_rows(const Activation& activation, float* data, std::span<const int64_t> offsets, int64_t columns) {
  const Floats d;
  const auto apply = [=](auto function) HWY_ATTR {
    for (size_t row = 0; row < offsets.size();) {
      float* at = data + offsets[row];
      int64_t left = columns;
      // Rows that follow one another are taken as one, so that narrow ones fill the vectors.
      for (++row; row < offsets.size() && offsets[row] == offsets[row - 1] + columns; ++row) left += columns;
      for (; left >= float_lanes; left -= float_lanes, at += float_lanes) hn::StoreU(function(hn::LoadU(d, at)), d, at);
      if (left > 0) store_partial(function(load_partial(d, at, left)), d, at, left);
    }
  };
  const Vector alpha = hn::Set(d, activation.alpha);
  const Vector beta = hn::Set(d, activation.beta);
  using Kind = Activation::Kind;
  switch (activation.kind) {
    case Kind::none:
    case Kind::hard_swish:
    case Kind::clip: return;
    case Kind::leaky_relu:
      return apply([=](Vector x) HWY_ATTR { return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Mul(x, alpha), x); });
    case Kind::hard_sigmoid: return apply([=](Vector x) HWY_ATTR { return hard_sigmoid(x, alpha, beta); });
    case Kind::sigmoid: return apply([=](Vector x) HWY_ATTR { return sigmoid(d, x); });
    case Kind::silu: return apply([=](Vector x) HWY_ATTR { return silu(d, x); });
    case Kind::tanh: return apply([=](Vector x) HWY_ATTR { return tanh(d, x); });
    case Kind::gelu: return apply([=](Vector x) HWY_ATTR { return gelu(d, x); });
    case Kind::gelu_tanh: return apply([=](Vector x) HWY_ATTR { return gelu_tanh(d, x); });
    case Kind::bytes: {
      const Steps<true> steps(activation.alpha, -activation.beta, 255 - activation.beta);
      return apply([=](Vector x) HWY_ATTR { return hn::Mul(steps.rounded(x), alpha); });
    }
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
