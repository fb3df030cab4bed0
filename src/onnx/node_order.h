// Puts the nodes of a file in an order in which they can run.
#pragma once

#include "onnx/wire/messages.h"

namespace treadle::onnx {

// Sorts every graph, subgraph and function; nodes that are in order stay as they are. A cycle is a `ModelError`.
void sort_nodes(ModelMessage& model);

}  // namespace treadle::onnx
