// One product for an attention's queries, keys and values. Small products are bound by their launches, not their sums.
#include <algorithm>
#include <cstring>

#include "engine/optimizer.h"
#include "treadle/extend/builder.h"

namespace treadle::cuda {
namespace {

using Projections = std::array<const Node*, 3>;

bool can_join(const Projections& projections) {
  return std::ranges::all_of(projections, [&](const Node* node) {
    if (node == nullptr || node->output()->only_user() == nullptr) return false;
    const Node& first = *projections.front();
    return node->input(0) == first.input(0) && node->attributes == first.attributes &&
           !node->attributes.flag("transposed") && node->input(1)->is_constant() &&
           (node->input(2) == nullptr || node->input(2)->is_constant()) && node->input(3) == nullptr;
  });
}

int64_t columns_of(const Node* projection) { return projection->input(1)->constant().shape()[1]; }

// The projections' weights, or biases, side by side. A missing bias is zeros.
Tensor side_by_side(const Projections& projections, size_t input, Shape shape) {
  const Tensor joined(projections.front()->output()->type.dtype, std::move(shape));
  const size_t element_size = size_of(joined.dtype());
  auto* target = static_cast<std::byte*>(joined.data());
  for (int64_t row = 0; row < (input == 1 ? joined.shape()[0] : 1); ++row) {
    for (const Node* projection : projections) {
      const size_t bytes = columns_of(projection) * element_size;
      if (const Value* part = projection->input(input))
        std::memcpy(target, static_cast<std::byte*>(part->constant().data()) + row * bytes, bytes);
      target += bytes;
    }
  }
  return joined;
}

void join_projections_of(Node& attention) {
  Projections projections{};
  for (size_t input = 0; input < projections.size(); ++input)
    projections[input] = attention.input(input)->produced_by(linear_operator);
  const Integers& heads = attention.attributes.integers("heads");
  const auto is_set = [](int64_t number) { return number >= 0; };
  if (!can_join(projections) || heads.size() != projections.size() || std::ranges::count(heads, 0) > 0 ||
      std::ranges::any_of(attention.attributes.integers("columns"), is_set)) {
    return;
  }
  Builder graph(attention);
  graph.origins.clear();
  Integers columns;
  int64_t width = 0;
  for (const Node* projection : projections) {
    graph.origins.insert(graph.origins.end(), projection->origins.begin(), projection->origins.end());
    columns.push_back(width);
    columns.push_back(width += columns_of(projection));
  }
  const Node& first = *projections.front();
  Value* weights = graph.constant(side_by_side(projections, 1, {first.input(1)->constant().shape()[0], width}));
  Value* joined =
      graph.add(linear_operator, {first.input(0), weights, graph.constant(side_by_side(projections, 2, {width}))},
                first.attributes);
  for (size_t input = 0; input < projections.size(); ++input) attention.set_input(input, joined);
  attention.attributes.set({"columns", std::move(columns)});
}

}  // namespace

void join_projections(Graph& partition) {
  for (Node* node : partition.snapshot()) {
    if (node->op() == "DotProductAttention") join_projections_of(*node);
  }
  partition.remove_unused();
}

}  // namespace treadle::cuda
