// The observers that the keywords of `run` ask for.
#pragma once

#include <memory>
#include <vector>

#include "calls.h"
#include "treadle/observer.h"

namespace treadle::python {

// The last one stands for all. Empty if none is asked for.
std::vector<std::unique_ptr<Observer>> observers_for(const CallOptions& options);

}  // namespace treadle::python
