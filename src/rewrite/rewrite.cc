// Applying rewrites to a graph.
#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "graph/structure.h"
#include "rewrite/editing.h"
#include "rewrite/matcher.h"

namespace treadle {
namespace {

// Rewrites that undo each other would otherwise never end.
constexpr int most_rewrite_rounds = 1000;

// Producers first, and the heavy ones before all, since errors name the first.
std::vector<Origin> merged_origins(std::vector<Node*> nodes) {
  std::reverse(nodes.begin(), nodes.end());
  std::stable_partition(nodes.begin(), nodes.end(), [](const Node* node) { return node->definition().is_heavy; });
  std::vector<Origin> origins;
  for (const Node* node : nodes) {
    for (const Origin& origin : node->origins) {
      if (std::find(origins.begin(), origins.end(), origin) == origins.end()) origins.push_back(origin);
    }
  }
  return origins;
}

bool is_unused(const Node& node) {
  return !has_effects(node) && std::none_of(node.outputs().begin(), node.outputs().end(),
                                            [](const Value* value) { return value->is_used(); });
}

// A constant such as [[0.5]] can raise the rank of a result, which a replacement that takes it for a number would not.
bool may_raise_rank(const Node* node) {
  return node->definition().is_elementwise && !node->output()->type.has_rank &&
         std::ranges::any_of(node->inputs(),
                             [](const Value* input) { return scalar_of(input) && input->type.rank() > 0; });
}

// Builds the replacement and puts it in place, or leaves the graph as it was.
bool try_replacement(const Rewrite& rewrite, const Match& match, const Matcher& matcher,
                     std::list<Node>::iterator root) {
  if (rewrite.when && !rewrite.when(match)) return false;
  Graph& graph = root->graph();
  const size_t size_before = graph.nodes().size();
  const std::vector<Node*> replaced = matcher.replaced_nodes();
  if (std::ranges::any_of(replaced, may_raise_rank)) return false;
  Builder builder(*root);
  builder.origins = merged_origins(replaced);
  Value* old = root->output();
  Value* replacement = nullptr;
  try {
    replacement = rewrite.replace(match, builder);
  } catch (
      const ModelError&) {  // NOLINT(bugprone-empty-catch): operands that the new operator's rule refuses are no match
  }
  if (replacement == nullptr || replacement == old || replacement->type.dtype != old->type.dtype ||
      (old->type.has_rank && replacement->type.rank() != old->type.rank())) {
    while (graph.nodes().size() > size_before && is_unused(*std::prev(root))) graph.erase(*std::prev(root));
    return false;
  }
  graph.replace_uses(old, replacement);
  for (Node* node : replaced) {
    if (is_unused(*node)) graph.erase(*node);
  }
  return true;
}

}  // namespace

bool apply_rewrites(Graph& graph, std::span<const Rewrite> rewrites) {
  std::vector<const Rewrite*> enabled;
  for (const Rewrite& rewrite : rewrites) {
    if (rewrite.name.empty() || is_pass_enabled(graph, rewrite.name)) enabled.push_back(&rewrite);
  }
  Matcher matcher;
  for (int round = 0; round < most_rewrite_rounds; ++round) {
    bool changed = false;
    for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
      const auto root = next++;
      if (root->output() == nullptr || !root->output()->is_used()) continue;
      for (const Rewrite* rewrite : enabled) {
        const auto accept = [&](const Match& match) { return try_replacement(*rewrite, match, matcher, root); };
        if (matcher.find(rewrite->pattern, *root, std::cref(accept))) {
          changed = true;
          break;
        }
      }
    }
    if (!changed) return round > 0;
    graph.remove_unused();
  }
  fail<ModelError>("the rewrites beside {} still change the graph after {} rounds", quote(rewrites.front().name),
                   most_rewrite_rounds);
}

void replace_node(Node& node, const Values& replacements) {
  for (size_t index = 0; index < node.outputs().size(); ++index) {
    if (!node.output(index)->is_used()) continue;
    if (index >= replacements.size() || replacements[index] == nullptr) {
      fail<ModelError>("the replacement of {} lacks output {}", node.describe(), index);
    }
    node.graph().replace_uses(node.output(index), replacements[index]);
  }
  node.graph().erase(node);
}

void expand_decomposition(Node& node) {
  Builder builder(node);
  // A decomposition works on plain storage.
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    Value* input = node.input(index);
    if (input != nullptr && !input->format.is_plain()) node.set_input(index, builder.add("Reformat", {input}));
  }
  Values results = node.definition().decompose(builder, node);
  for (size_t index = 0; index < std::min(results.size(), node.outputs().size()); ++index) {
    if (node.output(index)->format.is_plain()) continue;
    results[index] = builder.add("Reformat", {results[index]});
    results[index]->format = node.output(index)->format;
  }
  replace_node(node, results);
}

Values inline_graph(Graph& inner, const Values& arguments, Graph& outer, Node* before) {
  std::unordered_map<const Value*, Value*> outside;
  for (size_t index = 0; index < arguments.size(); ++index) outside[inner.inputs().at(index)] = arguments[index];
  const auto translate = [&](Value* value) {
    if (value == nullptr || (value->producer() != nullptr && &value->graph() == &outer)) return value;
    if (value->is_constant() && !outside.contains(value)) {
      outside[value] = outer.add_constant(value->constant(), value->name);
      outside[value]->format = value->format;
    }
    return outside.at(value);
  };
  for (Node* node : inner.snapshot()) {
    outer.adopt(*node, before);
    for (size_t index = 0; index < node->inputs().size(); ++index)
      node->set_input(index, translate(node->input(index)));
  }
  Values results;
  for (Value* output : inner.outputs()) results.push_back(translate(output));
  while (!inner.outputs().empty()) inner.erase_output(inner.outputs().size() - 1);
  return results;
}

}  // namespace treadle
