// Exporters spell some indexing of whole runs element by element, or one slice at a time. These forms move the same
// data in long runs, and write out no expanded index.
#include <algorithm>

#include "engines/cpu/optimizer.h"
#include "ops/tensor/arguments.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

// Fewer slices than this are taken as quickly one by one.
constexpr size_t min_unbound_slices = 4;

Pattern expanded_indices() { return pattern::op("Expand", {"picks", "shape"}).shared().as("indices"); }

int64_t indexed_axis(const Match& match) {
  return from_front(match.root().attributes.integer("axis"), match["data"]->type.rank());
}

// Whether the Expand only repeats each index along the axes after the indexed one, over the whole of the data.
bool repeats_over_runs(const Match& match) {
  const Type& data = match["data"]->type;
  const Type& picks = match["picks"]->type;
  const Type& indices = match["indices"]->type;
  if (data.rank() < 2 || picks.rank() != data.rank() || indices.rank() != data.rank()) return false;
  const int64_t indexed = indexed_axis(match);
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    if (picks.dim(axis) != (axis > indexed ? 1 : indices.dim(axis))) return false;
    if (axis != indexed && indices.dim(axis) != data.dim(axis)) return false;
  }
  return indexed + 1 < data.rank();
}

// Leaves one axis of size 1 after the indexed one, so that each index is a tuple of one coordinate.
Value* index_tuples(const Match& match, Builder& graph) {
  Integers extra;
  for (int64_t axis = indexed_axis(match) + 2; axis < match["picks"]->type.rank(); ++axis) extra.push_back(axis);
  return extra.empty() ? match["picks"] : graph.add("Squeeze", {match["picks"], graph.integers(extra)});
}

Value* gather_runs(const Match& match, Builder& graph) {
  return graph.add("GatherND", {match["data"], index_tuples(match, graph)}, {{"batch_dims", indexed_axis(match)}});
}

Value* scatter_runs(const Match& match, Builder& graph) {
  return graph.add("ScatterND", {match["data"], index_tuples(match, graph), match["updates"]},
                   {{"reduction", match.root().attributes.text("reduction")}});
}

// Otherwise the kernel broadcasts the indices as it reads them.
bool has_ranked_operands(const Match& match) {
  return match["data"]->type.has_rank && match["picks"]->type.has_rank && match["indices"]->type.has_rank;
}

Value* index_by_broadcast(const Match& match, Builder& graph) {
  Values inputs = match.root().inputs();
  inputs[1] = match["picks"];
  inputs.push_back(match["shape"]);
  return graph.add("Broadcast" + match.root().op(), inputs, match.root().attributes);
}

// PyTorch's `repeat` of axes of size 1 is as common as its `expand`.
bool only_broadcasts_indices(const Match& match) {
  const Type& picks = match["picks"]->type;
  const std::optional<Dims>& repeats = match["repeats"]->type.elements;
  if (!dtypes::indices.contains(picks.dtype) || !repeats || std::ssize(*repeats) != picks.rank()) return false;
  for (int64_t axis = 0; axis < picks.rank(); ++axis) {
    if (picks.dim(axis) != 1 && (*repeats)[axis] != 1) return false;
  }
  return true;
}

// The position along `axis` that `node` takes from `data`, if it is a Gather of one slice there.
std::optional<int64_t> slice_taken(const Node& node, const Value& data, int64_t axis) {
  if (node.op() != "Gather" || node.input(0) != &data || !node.input(1)->is_constant() ||
      node.input(1)->type.rank() != 0 || from_front(node.attributes.integer("axis"), data.type.rank()) != axis) {
    return std::nullopt;
  }
  const int64_t size = data.type.dim(axis).value();
  const int64_t index = read_as<int64_t>(node.input(1)->constant()).front();
  return index >= -size && index < size ? std::optional(from_front(index, size)) : std::nullopt;
}

// An unrolled loop takes a tensor apart along an inner axis. Each of its Gathers would read a few bytes from every
// page, where one Split reads the tensor in order. `first` is the earliest of them.
void unbind(Node& first) {
  Value& data = *first.input(0);
  if (data.type.rank() < 2 || data.is_constant()) return;
  const int64_t axis = from_front(first.attributes.integer("axis"), data.type.rank());
  if (!data.type.dim(axis).is_constant() || product(std::span(data.type.shape).first(axis)) == 1) return;
  const int64_t size = data.type.dim(axis).value();
  if (size > 2 * std::ssize(data.users()) || !slice_taken(first, data, axis)) return;
  std::vector<std::pair<Node*, int64_t>> gathers;
  for (Node* user : data.users()) {
    if (const std::optional<int64_t> index = slice_taken(*user, data, axis)) gathers.emplace_back(user, *index);
  }
  if (gathers.size() < min_unbound_slices || size > 2 * std::ssize(gathers)) return;
  Builder graph(first);
  const Node& split = graph.add_node("Split", {&data}, {{"axis", axis}, {"num_outputs", size}}, size);
  Value* axes = graph.integers({axis});
  for (const auto& [gather, index] : gathers)
    data.graph().replace_uses(gather->output(), Builder(*gather).add("Squeeze", {split.output(index), axes}));
}

void unbind_slices(Graph& partition) {
  // The Gathers that have been replaced stay until the end, and are known by having no users.
  for (Node* node : partition.snapshot()) {
    if (node->op() == "Gather" && node->output()->is_used()) unbind(*node);
  }
  partition.remove_unused();
}

}  // namespace

void index_whole_runs(Graph& partition) {
  using namespace pattern;
  const Rewrite rewrites[] = {
      {.name = "tile_as_expand",
       .pattern = op("Tile", {"picks", "repeats"}),
       .when = only_broadcasts_indices,
       .replace = [](const Match& match, Builder& graph) { return graph.add("Expand", match.root().inputs()); }},
      {.name = "gather_whole_runs",
       .pattern = op("GatherElements", {"data", expanded_indices()}),
       .when = repeats_over_runs,
       .replace = gather_runs},
      {.name = "scatter_whole_runs",
       .pattern = op("ScatterElements", {"data", expanded_indices(), "updates"}),
       .when = [](const Match& match) { return repeats_over_runs(match) && indexed_axis(match) == 0; },
       .replace = scatter_runs},
      {.name = "broadcast_indices",
       .pattern = either({op("GatherElements", {"data", expanded_indices()}),
                          op("ScatterElements", {"data", expanded_indices(), "updates"})}),
       .when = has_ranked_operands,
       .replace = index_by_broadcast}};
  apply_rewrites(partition, rewrites);
  run_pass(partition, "unbind_slices", unbind_slices);
}

}  // namespace treadle::cpu
