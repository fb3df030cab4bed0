// Changing a model as a graph, which reaches shape rules and kernels far sooner than changing its bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exercise.h"
#include "graph/model_graph.h"

namespace treadle::fuzz {

// The graph in a model file or an ONNX model, with plain constants.
ModelGraph read_graph_of(Bytes bytes);

// Replaces a model with a model file that differs in a few attributes, shapes, types, constants or nodes, and is still
// well formed. Returns its size, or 0 if there is none.
size_t mutate_graph(uint8_t* data, size_t size, size_t capacity, uint32_t seed);

}  // namespace treadle::fuzz
