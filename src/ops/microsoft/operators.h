// The com.microsoft operators whose meaning depends on ranks, which the importer does not know, one function for each
// file of definitions.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_multi_head_attention(Registry& registry);
void add_offset_rotary_embedding(Registry& registry);
void add_padding_mask(Registry& registry);
void add_transposed_product(Registry& registry);

}  // namespace treadle
