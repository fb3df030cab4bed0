#include "ops/operators.h"

#include "ops/classical/families.h"

namespace treadle {

void add_classical_operators(Registry& registry) {
  add_feature_scaling(registry);
  add_feature_selection(registry);
  add_category_encoders(registry);
  add_map_operators(registry);
  add_linear_models(registry);
  add_support_vector_machines(registry);
  add_tree_ensembles(registry);
}

}  // namespace treadle
