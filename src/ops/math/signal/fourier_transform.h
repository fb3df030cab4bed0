// The discrete Fourier transform of one length, by the mixed-radix method of Cooley and Tukey.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/work_meter.h"

namespace treadle {

class FourierTransform {
 public:
  using Complex = std::complex<double>;

  // The inverse divides by the length.
  FourierTransform(const Launch& launch, int64_t length, bool is_inverse);

  // `signal` has the transform's length. The result lasts until the next call.
  std::span<const Complex> operator()(std::span<const Complex> signal);

 private:
  // Transforms every `stride`-th element.
  void transform(const Complex* signal, int64_t stride, Complex* result);

  WorkMeter meter_;
  int64_t length_;
  double scale_;
  std::vector<Complex> roots_;
  std::vector<Complex> parts_;
  std::vector<Complex> result_;
};

}  // namespace treadle
