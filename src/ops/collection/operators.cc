#include "ops/operators.h"

namespace treadle {

void add_collection_operators(Registry& /*registry*/) {}

}  // namespace treadle
