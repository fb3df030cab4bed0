// The operators on quantised tensors, one function for each file of definitions.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_bit_packing(Registry& registry);
void add_block_quantization(Registry& registry);
void add_integer_products(Registry& registry);
void add_linear_quantization(Registry& registry);
void add_packed_formats(Registry& registry);

}  // namespace treadle
