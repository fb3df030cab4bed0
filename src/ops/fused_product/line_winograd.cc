#include "ops/fused_product/line_winograd.h"

#include <vector>

#include "treadle/extend/tensor_view.h"

namespace treadle::line_winograd {
namespace {

using Polynomial = std::array<double, positions - 1>;

double point_at(int64_t position) {
  return position == 0 ? 0 : points[(position - 1) / 2] * (position % 2 == 1 ? 1 : -1);
}

// Vanishes at every finite point but the one at `position`.
Polynomial vanishing_elsewhere(int64_t position) {
  if (position == 0) return {-1, 0, all_pairs_coefficient, 0, -all_pairs_coefficient, 0, 1};
  const auto [sum, product] = other_pairs((position - 1) / 2);
  const double point = point_at(position);
  return {0, point * product, product, -point * sum, -sum, point, 1};
}

double evaluate(const Polynomial& polynomial, double x) {
  double value = 0;
  for (auto coefficient = polynomial.rbegin(); coefficient != polynomial.rend(); ++coefficient) {
    value = value * x + *coefficient;
  }
  return value;
}

}  // namespace

Tensor transform_filters(const Tensor& filters) {
  const int64_t taps = filters.shape()[2];
  Polynomial scales{};
  for (int64_t position = 0; position < positions - 1; ++position) {
    scales[position] = 1 / evaluate(vanishing_elsewhere(position), point_at(position));
  }
  const std::vector<float> source = read_as<float>(filters);
  Tensor transformed = Tensor::uninitialized(DType::float32, {filters.shape()[0], filters.shape()[1], positions});
  float* target = transformed.values<float>().data();
  for (auto first = source.begin(); first != source.end(); first += taps) {
    Polynomial filter{};
    std::copy_n(first, taps, filter.begin());
    for (int64_t position = 0; position < positions - 1; ++position) {
      *target++ = static_cast<float>(evaluate(filter, point_at(position)) * scales[position]);
    }
    *target++ = first[taps - 1];
  }
  return transformed;
}

// Lagrange's interpolation through the finite points.
Tensor inverse_filter_transform(int64_t taps) {
  Tensor inverse(DType::float32, {positions, taps});
  for (int64_t position = 0; position < positions - 1; ++position) {
    std::copy_n(vanishing_elsewhere(position).begin(), taps, &inverse.values<float>()[position * taps]);
  }
  return inverse;
}

}  // namespace treadle::line_winograd
