// Pictures of a compiled model.
#pragma once

#include <filesystem>

#include "treadle/session.h"

namespace treadle {

// Draws the compiled graph, with subgraphs, shapes and engines, as SVG through Graphviz's `dot`. A path that ends in
// ".dot" gets the source instead, and needs no Graphviz.
void draw_graph(const Model& model, const std::filesystem::path& path);

// Runs once, and draws as SVG where each value lay in the session's memory, and for which steps.
void draw_memory_plan(Session& session, const Tensors& inputs, const std::filesystem::path& path,
                      const RunOptions& options = {});

}  // namespace treadle
