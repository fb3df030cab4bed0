// The stages that give a model its state, in their order.
#pragma once

#include "graph/model_graph.h"
#include "treadle/model.h"

namespace treadle {

// Makes state of the inputs and outputs that the options pair, and puts them after the others.
void declare_state(ModelGraph& model, const CompileOptions& options);
// Makes a cache of each state to which the graph only writes some positions, and says whether there was one. The graph
// must be simplified afterwards.
bool hold_caches(ModelGraph& model);
// Lets attention read a cache and its new rows where they lie, so that nothing joins them.
bool attend_to_caches(Graph& graph);
// Checks, once types are known, that each output can be its input's next value.
void check_state(const ModelGraph& model);

}  // namespace treadle
