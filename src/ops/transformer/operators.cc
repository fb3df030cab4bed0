#include "ops/operators.h"

#include "ops/transformer/families.h"

namespace treadle {

void add_transformer_operators(Registry& registry) {
  add_softmaxes(registry);
  add_row_normalizations(registry);
  add_rotary_embedding(registry);
  add_dot_product_attention(registry);
  add_cached_attention(registry);
  add_attention(registry);
}

}  // namespace treadle
