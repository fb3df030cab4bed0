// Products with constant quantised weights become QuantizedLinear.
#pragma once

#include "treadle/extend/engine.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {

// Whether the rewrites can take a BlockQuantizedMatMul, and a MatMulInteger.
Verdict check_block_product(const Node& node);
Verdict check_integer_product(const Node& node);

Rewrite block_product_rewrite();
// For the products that dynamic quantisation leaves. Their inputs are still rounded to bytes, but summed as floats.
Rewrite integer_product_rewrite();

}  // namespace treadle::cpu
