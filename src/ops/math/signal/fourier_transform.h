// The discrete Fourier transform of one length: by Stockham's mixed-radix method, or, where the length has a large
// prime factor, as Bluestein's convolution.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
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
  // Splits each of `stride` interleaved transforms in `values_` into `radix` shorter ones.
  void split(int64_t radix, int64_t stride);
  void prepare_convolution(const Launch& launch);
  void convolve();

  WorkMeter meter_;
  int64_t length_;
  bool is_inverse_;
  std::vector<int64_t> radices_;
  // The roots of unity, or for a convolution the chirp.
  std::vector<Complex> roots_;
  std::vector<Complex> values_;
  std::vector<Complex> spare_;
  // Only for a convolution: a transform whose length is a power of two, and the spectrum of the filter.
  std::unique_ptr<FourierTransform> padded_;
  std::vector<Complex> filter_;
};

}  // namespace treadle
