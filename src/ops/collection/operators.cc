#include "ops/operators.h"

#include "ops/collection/families.h"

namespace treadle {

void add_collection_operators(Registry& registry) {
  add_sequence_editing(registry);
  add_sequence_splitting(registry);
  add_optionals(registry);
  add_string_operators(registry);
  add_string_normalizer(registry);
  add_tf_idf_vectorizer(registry);
}

}  // namespace treadle
