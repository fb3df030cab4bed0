// The groups of operators that compute.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_activations(Registry& registry);
void add_arithmetic(Registry& registry);
void add_bitwise(Registry& registry);
void add_casts(Registry& registry);
void add_cumulatives(Registry& registry);
void add_determinant(Registry& registry);
void add_division(Registry& registry);
void add_dropout(Registry& registry);
void add_einsum(Registry& registry);
void add_elementary_functions(Registry& registry);
void add_logic(Registry& registry);
void add_random_draws(Registry& registry);
void add_rankings(Registry& registry);
void add_reductions(Registry& registry);
void add_signal_filters(Registry& registry);
void add_spectra(Registry& registry);

}  // namespace treadle
