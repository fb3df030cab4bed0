#include "ops/operators.h"

namespace treadle {

void add_tensor_operators(Registry& /*registry*/) {}

}  // namespace treadle
