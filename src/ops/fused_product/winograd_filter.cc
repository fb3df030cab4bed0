#include "ops/fused_product/winograd_filter.h"

#include <array>
#include <cstring>

namespace treadle::winograd {
namespace {

// The products of a point's distances from the other finite points.
constexpr float zero_divisor = near * near * far * far;
constexpr float near_divisor = 2 * near * near * (near * near - far * far);
constexpr float far_divisor = 2 * far * far * (far * far - near * near);

// Multiplies three numbers by G, which gives six.
void transform_line(const float* line, int64_t step, float* transformed, int64_t transformed_step) {
  const auto evaluate = [&](int64_t position, float point, float scale) {
    const float even = line[0] + point * point * line[2 * step];
    const float odd = point * line[step];
    transformed[position * transformed_step] = (even + odd) * scale;
    transformed[(position + 1) * transformed_step] = (even - odd) * scale;
  };
  transformed[0] = line[0] * (1 / zero_divisor);
  evaluate(1, near, 1 / near_divisor);
  evaluate(3, far, 1 / far_divisor);
  transformed[(side - 1) * transformed_step] = line[2 * step];
}

}  // namespace

Tensor inverse_filter_transform() {
  constexpr float slope = near_divisor / (2 * near);
  return Tensor::of<float>({filter_side, side}, {zero_divisor, 0, 0, 0, 0, 0,  //
                                                 0, slope, -slope, 0, 0, 0,    //
                                                 0, 0, 0, 0, 0, 1});
}

Tensor transform_filters(const Tensor& filters) {
  Tensor transformed = Tensor::uninitialized(DType::float32, {filters.shape()[0], filters.shape()[1], side, side});
  const auto* source = static_cast<const std::byte*>(filters.data());
  auto* target = static_cast<float*>(transformed.data());
  std::array<float, filter_side * filter_side> filter{};
  std::array<float, side * filter_side> half{};
  for (int64_t left = filters.shape()[0] * filters.shape()[1]; left > 0; --left) {
    std::memcpy(filter.data(), source, sizeof(filter));
    source += sizeof(filter);
    for (int64_t x = 0; x < filter_side; ++x) transform_line(&filter[x], filter_side, &half[x], filter_side);
    for (int64_t y = 0; y < side; ++y, target += side) transform_line(&half[y * filter_side], 1, target, 1);
  }
  return transformed;
}

}  // namespace treadle::winograd
