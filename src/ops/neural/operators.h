// The operators of neural networks, one function for each file of definitions.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_convolutions(Registry& registry);
void add_matrix_products(Registry& registry);
void add_normalizations(Registry& registry);
void add_pools(Registry& registry);
void add_recurrent_layers(Registry& registry);
void add_resize(Registry& registry);

}  // namespace treadle
