// What all convolutions share, whatever their element types: attributes, the shape rule and the plain loops.
#pragma once

#include <algorithm>
#include <vector>

#include "treadle/extend/inference.h"
#include "treadle/extend/operator.h"
#include "treadle/extend/tensor_view.h"

namespace treadle {

std::vector<AttributeSlot> convolution_attributes();

// The checked output shape for an input and weights of known rank.
Dims convolution_shape(Inference& op, const Dims& input, const Dims& weights);

// A tensor like `y` in which each channel holds its bias, or zeros if that is absent.
template <class T>
std::vector<T> biased_sums(const TensorView& bias, const TensorView& y) {
  std::vector<T> sums(y.size());
  if (!bias) return sums;
  const std::vector<T> values = read_as<T>(bias);
  const int64_t area = y.size(2, y.rank());
  for (int64_t plane = 0; plane < y.size(0, 2); ++plane) {
    std::fill_n(sums.data() + plane * area, area, values[plane % y.dim(1)]);
  }
  return sums;
}

// Sums in the element type of `y`, or in float32 if that is narrower. `bias` may be absent.
void convolve(const Launch& op, const TensorView& x, const TensorView& weights, const TensorView& bias,
              const TensorView& y);

}  // namespace treadle
