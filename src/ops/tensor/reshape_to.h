// A Reshape to sizes that are known only as values.
#pragma once

#include "treadle/extend/builder.h"

namespace treadle {

// The shape is these lists, joined. A 0 among them is a size, and copies none.
inline Value* reshape_to(Builder& graph, Value* value, const Values& sizes) {
  return graph.add("Reshape", {value, graph.add("Concat", sizes, {{"axis", 0}})}, {{"allowzero", true}});
}

}  // namespace treadle
