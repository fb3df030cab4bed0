// The tuned engine for the host's processor.
#pragma once

#include <memory>

#include "treadle/extend/engine.h"

namespace treadle {

std::shared_ptr<Engine> make_cpu_engine();

}  // namespace treadle
