// Edits that put whole pieces of graph in a node's place.
#pragma once

#include "treadle/extend/pattern.h"

namespace treadle {

// Replaces a node by its operator's decomposition, whose nodes take its place in the order.
void expand_decomposition(Node& node);

// Moves all nodes of `inner` into `outer`, before `before` or at the end, reading `arguments` for its inputs. Returns
// what stands for its outputs, and leaves it empty.
Values inline_graph(Graph& inner, const Values& arguments, Graph& outer, Node* before);

}  // namespace treadle
