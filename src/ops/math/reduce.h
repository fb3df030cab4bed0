// Which axes a Reduce operator folds.
#pragma once

#include <cstdint>
#include <span>

#include "ops/tensor/arguments.h"

namespace treadle {

// `axes` is the data of the node's second input, or empty. Allocates nothing.
AxisSet reduced_axes(const Attributes& attributes, std::span<const int64_t> axes, int64_t rank);

}  // namespace treadle
