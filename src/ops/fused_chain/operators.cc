#include "ops/operators.h"

namespace treadle {

void add_fused_chain_operators(Registry& /*registry*/) {}

}  // namespace treadle
