// Holding a node to its operator's signature.
#pragma once

#include "treadle/extend/graph.h"

namespace treadle {

// Checks the numbers of operands, the inputs' element types and the attributes, and gives the node the defaults.
void check_signature(Node& node);
// The element type that the signature fixes for an output, or `undefined`.
DType signature_dtype(const Node& node, size_t output);

}  // namespace treadle
