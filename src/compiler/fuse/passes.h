// The passes that find larger operators in the formulas that exporters write, for any engine.
#pragma once

#include <vector>

#include "treadle/registry.h"

namespace treadle {

// In the order in which they run, on a graph that is already folded. Each sees one graph, without its subgraphs.
std::vector<Registry::Pass> fusion_passes();

}  // namespace treadle
