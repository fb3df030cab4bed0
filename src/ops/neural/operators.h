// The operators of neural networks, one function for each file of definitions.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_convolutions(Registry& registry);
void add_grouped_product(Registry& registry);
void add_losses(Registry& registry);
void add_matrix_products(Registry& registry);
void add_normalizations(Registry& registry);
void add_pools(Registry& registry);
void add_resize(Registry& registry);
void add_causal_convolution(Registry& registry);
void add_linear_attention(Registry& registry);
void add_recurrent_layers(Registry& registry);
void add_deformable_convolution(Registry& registry);
void add_fold_columns(Registry& registry);
void add_grids(Registry& registry);
void add_non_max_suppression(Registry& registry);
void add_region_pools(Registry& registry);

}  // namespace treadle
