#include "ops/neural/operators.h"

#include "ops/operators.h"

namespace treadle {

void add_neural_operators(Registry& registry) {
  add_convolutions(registry);
  add_matrix_products(registry);
  add_normalizations(registry);
  add_pools(registry);
  add_recurrent_layers(registry);
  add_resize(registry);
}

}  // namespace treadle
