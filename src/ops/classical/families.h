// The operators of the domain ai.onnx.ml, one function for each file.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_feature_scaling(Registry& registry);
void add_feature_selection(Registry& registry);
void add_category_encoders(Registry& registry);
void add_map_operators(Registry& registry);
void add_linear_models(Registry& registry);
void add_support_vector_machines(Registry& registry);
void add_tree_ensembles(Registry& registry);

}  // namespace treadle
