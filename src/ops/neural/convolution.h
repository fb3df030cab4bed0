// What all convolutions share, whatever their element types: attributes, the shape rule and the plain loops.
#pragma once

#include <vector>

#include "treadle/extend/inference.h"
#include "treadle/extend/operator.h"
#include "treadle/extend/tensor_view.h"

namespace treadle {

std::vector<AttributeSlot> convolution_attributes();

// The checked output shape for an input and weights of known rank.
Dims convolution_shape(Inference& op, const Dims& input, const Dims& weights);

// Sums in the element type of `y`, or in float32 if that is narrower. `bias` may be absent.
void convolve(const Attributes& attributes, const TensorView& x, const TensorView& weights, const TensorView& bias,
              const TensorView& y);

}  // namespace treadle
