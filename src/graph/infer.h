// Running shape rules: on symbolic types when a model is compiled or loaded, and on actual shapes during a run.
#pragma once

#include <span>

#include "graph/findings.h"
#include "treadle/extend/inference.h"

namespace treadle {

// Larger tensors do not carry `Type::elements`.
inline constexpr int64_t most_symbolic_elements = 64;

struct Inference::State {
  const Node& node;
  // Null for an absent input.
  std::span<const Type* const> inputs;
  std::span<Type* const> outputs;
  // During a run: the data of the value-dependent inputs, by position.
  std::span<const TensorView> data = {};
  // Null during a run.
  Findings* findings = nullptr;
};

// Checks the node against its signature and sets its outputs' types and its findings. A `ModelError` names the node.
void infer_node(Node& node);
// As `infer_node`, but in a subgraph an error becomes `Graph::failure`. Says whether the node is sound.
bool infer_or_record_failure(Node& node);
// Infers each node from the types of the graph's inputs, up to the first failure in a subgraph.
void infer_graph(Graph& graph);

// Calls the rule on constant shapes. An output that the kernel will size has no rank, or its bounds.
void infer_during_run(Inference::State& state);

// Whether a node's outputs follow from shapes alone, so that it needs no kernel.
bool is_shape_arithmetic(const Node& node);
// Whether the node's kernel reports the shapes of its outputs.
bool reports_shapes(const Node& node);

}  // namespace treadle
