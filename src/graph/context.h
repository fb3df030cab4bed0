// What all graphs of one model share.
#pragma once

#include "shape/expression.h"
#include "treadle/registry.h"

namespace treadle {

struct GraphContext {
  // Keeps alive the definitions that nodes point to.
  Registry registry;
  DimTable dims = {};
};

// How deep subgraphs may nest.
inline constexpr int deepest_nesting = 64;

}  // namespace treadle
