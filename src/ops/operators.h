// The built-in operators, one function for each family's folder.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_builtin_operators(Registry& registry);

void add_control_operators(Registry& registry);
void add_math_operators(Registry& registry);
void add_tensor_operators(Registry& registry);
void add_neural_operators(Registry& registry);
void add_quantization_operators(Registry& registry);
void add_transformer_operators(Registry& registry);
void add_microsoft_operators(Registry& registry);
void add_fused_product_operators(Registry& registry);
void add_fused_chain_operators(Registry& registry);
void add_collection_operators(Registry& registry);
void add_classical_operators(Registry& registry);

}  // namespace treadle
