// A small model that goes through most of the runtime, and how hard to try it.
#pragma once

#include "support/models.h"

namespace treadle::support {

// `make stress` asks for the long form of each test.
bool is_stress_test();

// A convolution, products, attention, a loop and a size that depends on data, on "x" of [batch, 8, length].
Model mixed_model();
Tensors mixed_inputs(int64_t batch, int64_t length);

bool have_same_bits(const Tensors& left, const Tensors& right);

}  // namespace treadle::support
