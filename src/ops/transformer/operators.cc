#include "ops/operators.h"

namespace treadle {

void add_transformer_operators(Registry& /*registry*/) {}

}  // namespace treadle
