#include "ops/operators.h"

namespace treadle {

void add_classical_operators(Registry& /*registry*/) {}

}  // namespace treadle
