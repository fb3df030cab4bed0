// The `cuda` engine: its kernel store, optimiser and options.
#pragma once

#include <functional>
#include <memory>

#include "device/driver.h"
#include "treadle/registry.h"

namespace treadle::cuda {

// Opens the GPU with this number, or throws an `Error` that says why it cannot.
using OpenDriver = std::function<std::unique_ptr<Driver>(int index)>;

// Adds the engine. No GPU is touched until the engine starts.
void add_engine(Registry& registry, OpenDriver open_driver);

}  // namespace treadle::cuda
