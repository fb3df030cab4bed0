#include "ops/math/signal/fourier_transform.h"

#include <numbers>

namespace treadle {
namespace {

int64_t smallest_factor(int64_t number) {
  for (int64_t factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return factor;
  }
  return number;
}

}  // namespace

FourierTransform::FourierTransform(const Launch& launch, int64_t length, bool is_inverse)
    : meter_(launch),
      length_(length),
      scale_(is_inverse ? 1 / static_cast<double>(length) : 1),
      parts_(length),
      result_(length) {
  const double step = (is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
  for (int64_t index = 0; index < length; ++index) roots_.push_back(std::polar(1.0, step * static_cast<double>(index)));
}

std::span<const FourierTransform::Complex> FourierTransform::operator()(std::span<const Complex> signal) {
  transform(signal.data(), 1, result_.data());
  return result_;
}

void FourierTransform::transform(const Complex* signal, int64_t stride, Complex* result) {
  const int64_t count = length_ / stride;
  if (count == 1) {
    *result = *signal * scale_;
    return;
  }
  const int64_t radix = smallest_factor(count);
  const int64_t part_length = count / radix;
  for (int64_t part = 0; part < radix; ++part) {
    transform(signal + part * stride, stride * radix, result + part * part_length);
  }
  for (int64_t first = 0; first < part_length; ++first) {
    for (int64_t part = 0; part < radix; ++part) parts_[part] = result[part * part_length + first];
    for (int64_t bin = first; bin < count; bin += part_length) {
      meter_.add(4 * radix);
      Complex sum = parts_[0];
      for (int64_t part = 1, root = 0; part < radix; ++part) {
        root += bin * stride;
        if (root >= length_) root -= length_;
        sum += parts_[part] * roots_[root];
      }
      result[bin] = sum;
    }
  }
}

}  // namespace treadle
