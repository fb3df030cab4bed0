#include "ops/operators.h"

namespace treadle {

void add_math_operators(Registry& /*registry*/) {}

}  // namespace treadle
