// Einsum as transposes, sums and matrix products, which engines tune.
#pragma once

#include "ops/math/einsum_equation.h"
#include "treadle/extend/builder.h"

namespace treadle {

// The inputs have known ranks, and none has a label twice.
Value* einsum_by_products(Builder& builder, const Values& inputs, const EinsumEquation& equation);

}  // namespace treadle
