#include "ops/microsoft/operators.h"

#include "ops/operators.h"

namespace treadle {

void add_microsoft_operators(Registry& registry) {
  add_coded_product(registry);
  add_multi_head_attention(registry);
  add_offset_rotary_embedding(registry);
  add_padding_mask(registry);
  add_tokenizer(registry);
  add_transposed_product(registry);
}

}  // namespace treadle
