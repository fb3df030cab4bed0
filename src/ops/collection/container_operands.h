// Containers as the inputs and outputs of rules and kernels.
#pragma once

#include <span>

#include "base/container.h"
#include "ops/definition.h"

namespace treadle {

// Checks that an input is a sequence, and returns the element type of its tensors.
DType sequence_dtype(Inference& op, size_t input);

// Both give the first output its shape and its contents.
void report_container(Launch& launch, std::span<const TensorView> items);
void report_copy(Launch& launch, const TensorView& tensor);

}  // namespace treadle
