#include "ops/quantization/operators.h"

#include "ops/operators.h"

namespace treadle {

void add_quantization_operators(Registry& registry) {
  add_bit_packing(registry);
  add_block_quantization(registry);
  add_integer_products(registry);
  add_linear_quantization(registry);
  add_packed_formats(registry);
}

}  // namespace treadle
