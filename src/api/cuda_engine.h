// The `cuda` engine as the default registry knows it: a name, whose plug-in is loaded when the engine is started.
#pragma once

#include "treadle/registry.h"

namespace treadle {

// Throws `ModelError` if the plug-in is not there or cannot be loaded.
std::shared_ptr<Engine> load_cuda_engine(const Registry& registry);

}  // namespace treadle
