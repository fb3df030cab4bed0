// The engine of the operators' own reference kernels: every operator, every element type, any storage format.
#pragma once

#include <memory>

#include "treadle/extend/engine.h"
#include "treadle/registry.h"

namespace treadle {

std::shared_ptr<Engine> make_reference_engine(const Registry& registry);

}  // namespace treadle
