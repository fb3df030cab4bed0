// The files of this folder, each of which adds a few related operators.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_softmaxes(Registry& registry);
void add_row_normalizations(Registry& registry);
void add_rotary_embedding(Registry& registry);
void add_dot_product_attention(Registry& registry);
void add_cached_attention(Registry& registry);
void add_attention(Registry& registry);

}  // namespace treadle
