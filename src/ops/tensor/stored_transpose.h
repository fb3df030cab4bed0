// Transpositions that storage formats have already done.
#pragma once

#include "treadle/extend/graph.h"

namespace treadle {

// Whether the node is a Transpose or a Reformat, not between plain values, whose output has its input's very bytes.
bool moves_no_element(const Node& node);

}  // namespace treadle
