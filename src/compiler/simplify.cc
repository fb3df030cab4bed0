// One forward walk in which each node is inferred from the simplified nodes before it, so that folds build on each other.
#include "compiler/stages.h"
#include "graph/infer.h"
#include "treadle/extend/pattern.h"

namespace treadle {
namespace {

// Says false if the node has turned out to fail.
bool simplify_subgraphs(Node& node) {
  tidy_control(node);
  for (const auto& subgraph : node.subgraphs()) {
    if (!subgraph->failure) simplify(*subgraph);
    isolate_failures(*subgraph);
  }
  tidy_control(node);
  if (!infer_or_record_failure(node)) return false;
  for (const auto& subgraph : node.subgraphs()) isolate_failures(*subgraph);
  return true;
}

}  // namespace

void simplify(Graph& graph) {
  ShapeFolder shapes;
  CommonValues common;
  for (Value* input : graph.inputs()) shapes.note(*input);
  std::list<Node>& nodes = graph.nodes();
  for (auto position = nodes.begin(); position != nodes.end();) {
    Node& node = *position;
    const auto previous = position == nodes.begin() ? nodes.end() : std::prev(position);
    if (!infer_or_record_failure(node)) return;
    std::optional<Values> replacement = inline_decided_branch(node);
    if (!replacement && !node.subgraphs().empty() && !simplify_subgraphs(node)) return;
    // A pinned node is meant to run where it is pinned.
    if (node.engine.empty()) {
      if (!replacement) replacement = fold_constants(node);
      if (!replacement) replacement = shapes.fold(node);
      if (!replacement) replacement = bypass_no_op(node);
    }
    if (!replacement) replacement = common.merge(node);
    if (replacement) {
      // The walk goes on at the nodes that the replacement brought, if any.
      replace_node(node, *replacement);
      position = previous == nodes.end() ? nodes.begin() : std::next(previous);
    } else {
      for (Value* output : node.outputs()) shapes.note(*output);
      ++position;
    }
  }
  graph.remove_unused();
}

}  // namespace treadle
