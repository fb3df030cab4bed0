// Work on constants alone that the compiler did not fold, since its results are too large to store in a file.
#pragma once

#include <unordered_map>

#include "plan/plan.h"

namespace treadle {

// Gives the nodes, at any depth, that need not run in every run.
std::unordered_map<const Node*, Recurrence> find_constant_work(Graph& main);

}  // namespace treadle
