#include "ops/operators.h"

#include "ops/math/definitions.h"

namespace treadle {

void add_math_operators(Registry& registry) {
  add_activations(registry);
  add_arithmetic(registry);
  add_bitwise(registry);
  add_casts(registry);
  add_cumulatives(registry);
  add_determinant(registry);
  add_division(registry);
  add_dropout(registry);
  add_einsum(registry);
  add_elementary_functions(registry);
  add_logic(registry);
  add_random_draws(registry);
  add_rankings(registry);
  add_reductions(registry);
  add_signal_filters(registry);
  add_spectra(registry);
}

}  // namespace treadle
