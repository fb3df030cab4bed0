#include "ops/operators.h"

namespace treadle {

void add_quantization_operators(Registry& /*registry*/) {}

}  // namespace treadle
