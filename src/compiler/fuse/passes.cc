#include "compiler/fuse/passes.h"

namespace treadle {

std::vector<Registry::Pass> fusion_passes() { return {}; }

}  // namespace treadle
