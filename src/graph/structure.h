// Walking, checking and copying graphs together with their subgraphs.
#pragma once

#include <functional>
#include <memory>

#include "treadle/extend/graph.h"

namespace treadle {

// Calls `visit` on the graph and then on each subgraph, at any depth, except those that can only fail.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);

// Whether the node, or one in its subgraphs, has effects.
bool has_effects(const Node& node);
// Whether equal inputs give equal outputs, and nothing else happens.
bool is_pure(const Node& node);

// How many of a control node's last inputs are captures.
size_t capture_count(const Node& node);

// Checks that each value is defined in its own graph before it is read, and that nesting stays within its limit.
void check_graph(const Graph& graph);

// Copies the nodes of `source` to the end of `target`, whose inputs stand for those of `source`, and returns what
// stands for its outputs. Types are not copied.
Values copy_nodes(const Graph& source, Graph& target);

}  // namespace treadle
