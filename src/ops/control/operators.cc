#include "ops/operators.h"

namespace treadle {

void add_control_operators(Registry& /*registry*/) {}

}  // namespace treadle
