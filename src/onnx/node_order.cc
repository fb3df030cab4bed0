#include "onnx/node_order.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"

namespace treadle::onnx {
namespace {

using Names = std::unordered_set<std::string_view>;
// For each node, the nodes whose outputs it reads.
using Dependencies = std::vector<std::vector<size_t>>;

// Depth first, with a stack of its own, since a chain of nodes may be very long.
std::vector<size_t> running_order(const std::vector<NodeMessage>& nodes, const Dependencies& dependencies) {
  enum class Mark : uint8_t { unseen, open, placed };
  struct Visit {
    size_t node;
    size_t next_dependency;
  };
  std::vector<Mark> marks(nodes.size(), Mark::unseen);
  std::vector<Visit> path;
  std::vector<size_t> order;
  const auto enter = [&](size_t index) {
    if (marks[index] == Mark::open) {
      const NodeMessage& node = nodes[index];
      fail_at(ModelError("the graph has a cycle: this node depends on its own output"), node.describe(),
              std::string(node.label()));
    }
    if (marks[index] == Mark::placed) return;
    marks[index] = Mark::open;
    path.push_back({index, 0});
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_dependency < dependencies[visit.node].size()) {
        enter(dependencies[visit.node][visit.next_dependency++]);
      } else {
        marks[visit.node] = Mark::placed;
        order.push_back(visit.node);
        path.pop_back();
      }
    }
  }
  return order;
}

// Returns the names that the graph reads from the graphs around it.
Names sort_graph(GraphMessage& graph) {
  constexpr size_t no_node = -1;
  std::unordered_map<std::string_view, size_t> producers;
  producers.reserve(graph.nodes.size() + graph.initializers.size());
  for (const ValueMessage& input : graph.inputs) producers.emplace(input.name, no_node);
  for (const InitializerMessage& initializer : graph.initializers) producers.emplace(initializer.name, no_node);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string_view output : graph.nodes[index].outputs) producers.emplace(output, index);
  }
  producers[""] = no_node;

  Names outer;
  Dependencies dependencies(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const auto read = [&](std::string_view name) {
      const auto found = producers.find(name);
      if (found == producers.end()) {
        outer.insert(name);
      } else if (found->second != no_node) {
        dependencies[index].push_back(found->second);
      }
    };
    for (const std::string_view input : graph.nodes[index].inputs) read(input);
    for (const AttributeMessage& attribute : graph.nodes[index].attributes) {
      if (attribute.graph == nullptr) continue;
      for (const std::string_view name : sort_graph(*attribute.graph)) read(name);
    }
    // The order of a set must not show in the result.
    std::ranges::sort(dependencies[index]);
  }
  for (const ValueMessage& output : graph.outputs) {
    if (!producers.contains(output.name)) outer.insert(output.name);
  }

  std::vector<NodeMessage> sorted;
  sorted.reserve(graph.nodes.size());
  for (const size_t index : running_order(graph.nodes, dependencies)) sorted.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(sorted);
  return outer;
}

}  // namespace

void sort_nodes(ModelMessage& model) {
  sort_graph(model.graph);
  for (auto& [key, function] : model.functions) {
    sort_graph(function.body);
    for (const AttributeMessage& attribute : function.defaults) {
      if (attribute.graph != nullptr) sort_graph(*attribute.graph);
    }
  }
}

}  // namespace treadle::onnx
