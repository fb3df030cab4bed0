#include "plan/constant_work.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "engine_interface/storage_size.h"
#include "graph/infer.h"
#include "graph/structure.h"
#include "ops/tensor/stored_transpose.h"

namespace treadle {
namespace {

// A session keeps at most this much. What does not fit is computed in each run, in the arena.
constexpr int64_t max_kept_bytes = int64_t{512} << 20;

std::vector<const Node*> nodes_of_constants(const Graph& graph) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> found;
  const auto is_fixed = [&](const Value* input) {
    return input == nullptr || input->is_constant() || found.contains(input->producer());
  };
  for (const Node& node : graph.nodes()) {
    if (!node.subgraphs().empty() || node.outputs().empty() || !std::ranges::all_of(node.inputs(), is_fixed) ||
        !is_pure(node)) {
      continue;
    }
    nodes.push_back(&node);
    found.insert(&node);
  }
  return nodes;
}

// The bytes of a node's results, if keeping them is possible and pays.
std::optional<int64_t> bytes_to_keep(const Node& node) {
  // Filling memory is faster than reading it, and a reader may then work in place.
  if (node.op() == "ConstantOfShape" || node.definition().is_view || moves_no_element(node) ||
      is_shape_arithmetic(node)) {
    return std::nullopt;
  }
  Dim bytes = 0;
  for (const Value* output : node.outputs()) {
    // Text lasts for one run.
    const DType dtype = output->type.dtype;
    if (!output->type.is_static() || dtype == DType::string || dtype == DType::container) return std::nullopt;
    bytes = bytes + *storage_bytes(*output);
  }
  return bytes.range().max;
}

}  // namespace

std::unordered_map<const Node*, Recurrence> find_constant_work(Graph& main) {
  std::unordered_map<const Node*, Recurrence> work;
  int64_t room = max_kept_bytes;
  for_each_graph(main, [&](const Graph& graph) {
    const auto is_read_in_each_run = [&](const Value* value) {
      return value->is_graph_output() ||
             std::ranges::any_of(value->users(), [&](const Node* user) { return !work.contains(user); });
    };
    const std::vector<const Node*> nodes = nodes_of_constants(graph);
    for (const Node* node : nodes | std::views::reverse) {
      if (std::ranges::none_of(node->outputs(), is_read_in_each_run)) {
        work[node] = Recurrence::on_demand;
      } else if (const std::optional<int64_t> bytes = bytes_to_keep(*node); bytes && *bytes <= room) {
        work[node] = Recurrence::once;
        room -= *bytes;
      }
    }
  });
  return work;
}

}  // namespace treadle
