// What the definitions of all fused products share: activation(product(x, weights) + bias + residual).
#pragma once

#include "ops/definition.h"

namespace treadle {

// Lacks the shape rule and the decomposition.
OpDefinition fused_product(std::string name, std::vector<AttributeSlot> attributes,
                           DTypeSet weight_dtypes = DType::float32);

// Lets all operands together also be float16 or bfloat16.
OpDefinition with_narrow_floats(OpDefinition definition);

// Checks what follows a product of this shape, and sets the output.
void infer_epilogue(Inference& op, const Dims& shape, Dim columns);

// These decompose a node, given its input and its weights as floats. Those of a matrix product are [depth, columns].
Values build_linear(Builder& graph, const Node& node, Value* x, Value* weights);
Values build_convolution(Builder& graph, const Node& node, std::string_view op, Value* x, Value* weights);

// ByteLinear, ByteConv and RoundToBytes.
void add_byte_product_operators(Registry& registry);

}  // namespace treadle
