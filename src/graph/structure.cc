#include "graph/structure.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "graph/context.h"

namespace treadle {
namespace {

constexpr size_t most_operands = 32'768;

void require_few_operands(const auto& holder, std::string_view what) {
  if (std::max(holder.inputs().size(), holder.outputs().size()) > most_operands) {
    fail<LimitError>("{} has more than {} inputs or outputs", what, most_operands);
  }
}

bool has_trait_inside(const Node& node, bool OpDefinition::* trait) {
  if (node.definition().*trait) return true;
  for (const auto& subgraph : node.subgraphs()) {
    for (const Node& inner : subgraph->nodes()) {
      if (has_trait_inside(inner, trait)) return true;
    }
  }
  return false;
}

void check_nested_graph(const Graph& graph, int depth) {
  if (depth > deepest_nesting) fail<LimitError>("subgraphs nest more than {} deep", deepest_nesting);
  require_few_operands(graph, "a graph");
  std::unordered_set<const Value*> defined(graph.inputs().begin(), graph.inputs().end());
  const auto is_visible = [&](const Value* value) {
    return value == nullptr || (&value->graph() == &graph && (value->is_constant() || defined.contains(value)));
  };
  for (const Node& node : graph.nodes()) {
    require_few_operands(node, "a node");
    if (!std::all_of(node.inputs().begin(), node.inputs().end(), is_visible)) {
      throw ModelError(node.describe() + ":\n  it reads a value that is not defined before it in its graph",
                       node.name());
    }
    for (const auto& subgraph : node.subgraphs()) check_nested_graph(*subgraph, depth + 1);
    defined.insert(node.outputs().begin(), node.outputs().end());
  }
  if (!std::all_of(graph.outputs().begin(), graph.outputs().end(), is_visible)) {
    fail<ModelError>("a graph's output is not defined in that graph");
  }
}

}  // namespace

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  if (graph.failure) return;
  visit(graph);
  for (const Node& node : graph.nodes()) {
    for (const auto& subgraph : node.subgraphs()) for_each_graph(*subgraph, visit);
  }
}

bool has_effects(const Node& node) { return has_trait_inside(node, &OpDefinition::has_effects); }

bool is_pure(const Node& node) { return !has_effects(node) && !has_trait_inside(node, &OpDefinition::is_random); }

size_t capture_count(const Node& node) { return static_cast<size_t>(node.attributes.integer("captures")); }

void check_graph(const Graph& graph) { check_nested_graph(graph, 0); }

Values copy_nodes(const Graph& source, Graph& target) {
  std::unordered_map<const Value*, Value*> copies{{nullptr, nullptr}};
  for (size_t index = 0; index < source.inputs().size(); ++index)
    copies[source.inputs()[index]] = target.inputs().at(index);
  const auto copies_of = [&](const Values& values) {
    Values result;
    for (const Value* value : values) {
      if (!copies.contains(value)) {
        copies[value] = target.add_constant(value->constant(), value->name);
        copies[value]->format = value->format;
      }
      result.push_back(copies[value]);
    }
    return result;
  };
  for (const Node& node : source.nodes()) {
    Node& copy = target.insert(node.definition(), copies_of(node.inputs()), node.outputs().size());
    copy.attributes = node.attributes;
    copy.origins = node.origins;
    copy.engine = node.engine;
    for (size_t index = 0; index < node.outputs().size(); ++index) {
      copy.output(index)->name = node.output(index)->name;
      copy.output(index)->format = node.output(index)->format;
      copy.output(index)->type.dtype = node.output(index)->type.dtype;
      copies[node.output(index)] = copy.output(index);
    }
    for (const auto& subgraph : node.subgraphs()) {
      auto body = std::make_unique<Graph>(target.context());
      for (const Value* input : subgraph->inputs()) body->add_input(input->name);
      for (Value* output : copy_nodes(*subgraph, *body)) body->add_output(output);
      copy.add_subgraph(std::move(body));
    }
  }
  return copies_of(source.outputs());
}

}  // namespace treadle
