#include "ops/neural/operators.h"

#include "ops/operators.h"

namespace treadle {

void add_neural_operators(Registry& registry) {
  add_convolutions(registry);
  add_grouped_product(registry);
  add_losses(registry);
  add_matrix_products(registry);
  add_normalizations(registry);
  add_pools(registry);
  add_resize(registry);
  add_causal_convolution(registry);
  add_linear_attention(registry);
  add_recurrent_layers(registry);
  add_deformable_convolution(registry);
  add_fold_columns(registry);
  add_grids(registry);
  add_non_max_suppression(registry);
  add_region_pools(registry);
}

}  // namespace treadle
