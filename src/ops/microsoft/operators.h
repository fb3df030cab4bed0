// The com.microsoft operators that need a kernel, or the ranks and types that the importer does not know: one function
// for each file of definitions.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_coded_product(Registry& registry);
void add_multi_head_attention(Registry& registry);
void add_offset_rotary_embedding(Registry& registry);
void add_padding_mask(Registry& registry);
void add_tokenizer(Registry& registry);
void add_transposed_product(Registry& registry);

}  // namespace treadle
