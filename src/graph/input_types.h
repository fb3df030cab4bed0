// The symbolic types of a model's inputs.
#pragma once

#include "graph/model_graph.h"

namespace treadle {

// Whether a dimension's name ties it to others of that name.
bool is_dimension_name(const std::string& name);

// Gives the graph's inputs their types, from the declared shapes and the ranges: one symbol for each free dimension.
void assign_input_types(ModelGraph& model);

}  // namespace treadle
