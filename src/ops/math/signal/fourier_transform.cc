#include "ops/math/signal/fourier_transform.h"

#include <array>
#include <bit>
#include <numbers>

namespace treadle {
namespace {

using Complex = FourierTransform::Complex;

// A step costs its radix for each element, so beyond this the convolution is cheaper.
constexpr int64_t largest_radix = 31;

// Without the library's recovery of infinities, which is a call for each product.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex turned_by(double turns, bool is_inverse) {
  return std::polar(1.0, (is_inverse ? 2 : -2) * std::numbers::pi * turns);
}

}  // namespace

FourierTransform::FourierTransform(const Launch& launch, int64_t length, bool is_inverse)
    : meter_(launch), length_(length), is_inverse_(is_inverse) {
  int64_t rest = length;
  for (; rest % 4 == 0; rest /= 4) radices_.push_back(4);
  for (int64_t radix = 2; radix <= largest_radix; ++radix) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  if (rest > 1) {
    prepare_convolution(launch);
    return;
  }
  spare_.resize(length);
  for (int64_t index = 0; index < length; ++index)
    roots_.push_back(turned_by(static_cast<double>(index) / static_cast<double>(length), is_inverse));
}

std::span<const Complex> FourierTransform::operator()(std::span<const Complex> signal) {
  values_.assign(signal.begin(), signal.end());
  if (padded_ != nullptr) {
    convolve();
  } else {
    for (int64_t stride = 1; const int64_t radix : radices_) {
      meter_.add(4 * radix * length_);
      split(radix, stride);
      stride *= radix;
    }
  }
  if (is_inverse_) {
    for (Complex& value : values_) value /= static_cast<double>(length_);
  }
  return values_;
}

void FourierTransform::split(int64_t radix, int64_t stride) {
  const int64_t gap = length_ / radix;
  const double quarter_turn = is_inverse_ ? 1 : -1;
  std::array<Complex, largest_radix> twiddles;
  for (int64_t first = 0; first < gap; first += stride) {
    for (int64_t bin = 0; bin < radix; ++bin) twiddles[bin] = roots_[first * bin];
    const Complex* from = &values_[first];
    Complex* to = &spare_[first * radix];
    for (const Complex* end = from + stride; from != end; ++from, ++to) {
      if (radix == 4) {
        const Complex even_sum = from[0] + from[2 * gap];
        const Complex even_difference = from[0] - from[2 * gap];
        const Complex odd_sum = from[gap] + from[3 * gap];
        const Complex odd_difference = (from[gap] - from[3 * gap]) * quarter_turn;
        const Complex turned(-odd_difference.imag(), odd_difference.real());
        to[0] = even_sum + odd_sum;
        to[stride] = times(even_difference + turned, twiddles[1]);
        to[2 * stride] = times(even_sum - odd_sum, twiddles[2]);
        to[3 * stride] = times(even_difference - turned, twiddles[3]);
        continue;
      }
      for (int64_t bin = 0; bin < radix; ++bin) {
        Complex sum = from[0];
        for (int64_t part = 1, root = 0; part < radix; ++part) {
          root += bin * gap;
          if (root >= length_) root -= length_;
          sum += times(from[part * gap], roots_[root]);
        }
        to[bin * stride] = times(sum, twiddles[bin]);
      }
    }
  }
  values_.swap(spare_);
}

// With jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution between two products with a chirp.
void FourierTransform::prepare_convolution(const Launch& launch) {
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length_ - 1)));
  spare_.resize(size);
  for (int64_t index = 0, square = 0; index < length_; square = (square + 2 * index + 1) % (2 * length_), ++index) {
    roots_.push_back(turned_by(static_cast<double>(square) / static_cast<double>(2 * length_), is_inverse_));
    spare_[index] = spare_[(size - index) % size] = std::conj(roots_.back()) / static_cast<double>(size);
  }
  padded_ = std::make_unique<FourierTransform>(launch, size, false);
  const std::span<const Complex> spectrum = (*padded_)(spare_);
  filter_.assign(spectrum.begin(), spectrum.end());
}

void FourierTransform::convolve() {
  const int64_t size = std::ssize(spare_);
  for (int64_t index = 0; index < size; ++index)
    spare_[index] = index < length_ ? times(values_[index], roots_[index]) : 0;
  const std::span<const Complex> spectrum = (*padded_)(spare_);
  for (int64_t index = 0; index < size; ++index) spare_[index] = times(spectrum[index], filter_[index]);
  // A second forward transform gives the inverse in reverse order.
  const std::span<const Complex> reversed = (*padded_)(spare_);
  for (int64_t index = 0; index < length_; ++index)
    values_[index] = times(reversed[index == 0 ? 0 : size - index], roots_[index]);
}

}  // namespace treadle
