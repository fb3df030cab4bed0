// The rewrites for quantised models. Between products their tensors are float32, whatever the file has there.
#pragma once

#include "treadle/extend/engine.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {

// BlockQuantizedMatMul becomes QuantizedLinear.
Verdict check_block_product(const Node& node);
Rewrite block_product_rewrite();

// MatMulInteger and ConvInteger, and products of dequantised bytes, become ByteLinear and ByteConv.
Verdict check_integer_product(const Node& node);
void use_byte_products(Graph& partition);

// What remains of QuantizeLinear and DequantizeLinear becomes a constant, or element-wise arithmetic.
Verdict check_byte_conversion(const Node& node);
Rewrite dequantized_constant_rewrite();
void expand_byte_conversions(Graph& partition);

}  // namespace treadle::cpu
