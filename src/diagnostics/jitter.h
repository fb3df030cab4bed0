// Finding out how much a model magnifies rounding errors.
#pragma once

#include <memory>

#include "treadle/observer.h"

namespace treadle {

// Moves the float32 results of each kernel about as far as another order of summation might. It leaves a model on a
// device alone.
std::unique_ptr<Observer> make_jitter();

}  // namespace treadle
