#include "ops/operators.h"

namespace treadle {

void add_builtin_operators(Registry& registry) {
  add_control_operators(registry);
  add_math_operators(registry);
  add_tensor_operators(registry);
  add_neural_operators(registry);
  add_quantization_operators(registry);
  add_transformer_operators(registry);
  add_microsoft_operators(registry);
  add_fused_product_operators(registry);
  add_fused_chain_operators(registry);
  add_collection_operators(registry);
  add_classical_operators(registry);
}

}  // namespace treadle
