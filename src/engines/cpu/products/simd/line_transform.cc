#include "engines/cpu/products/line_transform.h"

#include <array>

#include "engines/cpu/targets.h"
#include "ops/fused_product/line_winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/line_transform.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/activate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using line_winograd::points;
using line_winograd::positions;

constexpr int64_t most_outputs = line_winograd::outputs_of_tile(line_winograd::fewest_taps);

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }

// At 0 from the even pixels, and at infinity from the odd ones.
HWY_INLINE Vector at_an_end(const Vector* x) {
  return hn::MulAdd(all(line_winograd::all_pairs_coefficient), hn::Sub(x[2], x[4]), hn::Sub(x[6], x[0]));
}

void transform_input(const float* image, LineTile tile, int64_t channels, float* transformed, int64_t stride) {
  const Floats d;
  for (int64_t channel = 0; channel < channels; channel += float_lanes) {
    const size_t lanes = std::min(channels - channel, float_lanes);
    Vector x[positions];
#pragma GCC unroll 8
    for (int64_t pixel = 0; pixel < positions; ++pixel) {
      const int64_t offset = tile.offset + pixel * tile.pixel_stride + channel;
      const bool is_inside = pixel >= tile.inside.begin && pixel < tile.inside.end;
      x[pixel] = is_inside ? load_partial(d, image + offset, lanes) : hn::Zero(d);
    }
    float* target = transformed + channel;
    hn::Store(at_an_end(&x[0]), d, target);
#pragma GCC unroll 3
    for (size_t pair = 0; pair < points.size(); ++pair) {
      const auto [sum, product] = line_winograd::other_pairs(pair);
      const Vector even = hn::MulAdd(all(product), x[2], hn::NegMulAdd(all(sum), x[4], x[6]));
      const Vector odd = hn::MulAdd(all(product), x[1], hn::NegMulAdd(all(sum), x[3], x[5]));
      hn::Store(hn::MulAdd(all(points[pair]), odd, even), d, target + (2 * pair + 1) * stride);
      hn::Store(hn::NegMulAdd(all(points[pair]), odd, even), d, target + (2 * pair + 2) * stride);
    }
    hn::Store(at_an_end(&x[1]), d, target + (positions - 1) * stride);
  }
}

void transform_output(const float* transformed, int64_t stride, int64_t channels, int64_t outputs, LineTile tile,
                      const Epilogue& finish) {
  const Floats d;
  const auto [bias, residual, output, activation] = finish;
  for (int64_t channel = 0; channel < channels; channel += float_lanes) {
    const size_t lanes = std::min(channels - channel, float_lanes);
    const float* source = transformed + channel;
    // For each pair of points, the sum and the difference of its products.
    Vector joined[points.size()][2];
#pragma GCC unroll 3
    for (size_t pair = 0; pair < points.size(); ++pair) {
      const Vector positive = hn::Load(d, source + (2 * pair + 1) * stride);
      const Vector negative = hn::Load(d, source + (2 * pair + 2) * stride);
      joined[pair][0] = hn::Add(positive, negative);
      joined[pair][1] = hn::Sub(positive, negative);
    }
    const Vector shift = bias != nullptr ? load_partial(d, bias + channel, lanes) : hn::Zero(d);
    auto powers = std::to_array({1.0F, 1.0F, 1.0F});
#pragma GCC unroll 6
    for (int64_t pixel = 0; pixel < most_outputs; ++pixel) {
      if (pixel >= tile.inside.end) break;
      Vector y = pixel == 0 ? hn::Load(d, source) : hn::Zero(d);
      if (pixel + 1 == outputs) y = hn::Load(d, source + (positions - 1) * stride);
#pragma GCC unroll 3
      for (size_t pair = 0; pair < points.size(); ++pair) {
        y = hn::MulAdd(all(powers[pair]), joined[pair][pixel % 2], y);
        powers[pair] *= points[pair];
      }
      y = hn::Add(y, shift);
      const int64_t offset = tile.offset + pixel * tile.pixel_stride + channel;
      if (residual != nullptr) y = hn::Add(y, load_partial(d, residual + offset, lanes));
      store_lanes(activated(activation, y), output + offset, lanes);
    }
  }
  if (!needs_own_pass(activation)) return;
  std::array<int64_t, most_outputs> offsets{};
  for (int64_t pixel = 0; pixel < tile.inside.end; ++pixel) offsets[pixel] = pixel * tile.pixel_stride;
  activate_rows(activation, output + tile.offset, std::span(offsets).first(tile.inside.end), channels);
}

LineTransforms list_transforms() { return {transform_input, transform_output}; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

LineTransforms line_transforms(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_transforms), HWY_CHOOSE_NEON(list_transforms),
                      HWY_CHOOSE_AVX2(list_transforms), HWY_CHOOSE_AVX3(list_transforms))();
}

}  // namespace treadle::cpu
#endif
