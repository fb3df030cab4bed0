#include "ops/operators.h"

namespace treadle {

void add_neural_operators(Registry& /*registry*/) {}

}  // namespace treadle
