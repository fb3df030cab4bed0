#include "ops/operators.h"

namespace treadle {

void add_fused_product_operators(Registry& /*registry*/) {}

}  // namespace treadle
