// Giving each value that the user wants to see a reader that no pass removes.
#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "base/wildcard.h"
#include "compiler/stages.h"
#include "graph/structure.h"

namespace treadle {

void keep_values(Graph& main, std::span<const std::string> patterns) {
  if (patterns.empty()) return;
  std::vector<bool> has_match(patterns.size());
  std::unordered_set<std::string> constants;
  const auto keep_if_named = [&](Value* value, Node* before) {
    if (value == nullptr || value->name.empty()) return;
    bool is_named = false;
    for (size_t index = 0; index < patterns.size(); ++index) {
      // A wildcard that took in the weights would store them all twice.
      if (value->is_constant() ? patterns[index] != value->name : !matches_wildcard(patterns[index], value->name))
        continue;
      is_named = has_match[index] = true;
    }
    if (!is_named || (value->is_constant() && !constants.insert(value->name).second)) return;
    Node& reader = value->graph().insert(main.definition("Keep"), {value}, 0, before);
    reader.attributes.set({"name", value->name});
    if (value->producer() != nullptr) reader.origins = value->producer()->origins;
  };
  for_each_graph(main, [&](Graph& graph) {
    const std::vector<Node*> nodes = graph.snapshot();
    const auto node_at = [&](size_t index) { return index < nodes.size() ? nodes[index] : nullptr; };
    const size_t parameters = graph.inputs().size() - (graph.owner() != nullptr ? capture_count(*graph.owner()) : 0);
    for (size_t index = 0; index < parameters; ++index) keep_if_named(graph.inputs()[index], node_at(0));
    for (size_t index = 0; index <= nodes.size(); ++index) {
      for (Value* input : index < nodes.size() ? nodes[index]->inputs() : graph.outputs()) {
        if (input != nullptr && input->is_constant()) keep_if_named(input, node_at(index));
      }
      if (index == nodes.size()) break;
      for (Value* output : nodes[index]->outputs()) keep_if_named(output, node_at(index + 1));
    }
  });
  if (const auto unmatched = std::ranges::find(has_match, false); unmatched != has_match.end()) {
    fail<ModelError>("the model has no value named {}; a pattern names values, not nodes, and * stands for any text",
                     quote(patterns[unmatched - has_match.begin()]));
  }
}

}  // namespace treadle
