#include "ops/neural/formula.h"

#include <algorithm>
#include <numeric>

namespace treadle {

DType arithmetic_dtype(const Value* value) {
  return value->type.dtype == DType::float64 ? DType::float64 : DType::float32;
}

Value* widen(Builder& graph, Value* value) { return graph.cast(value, arithmetic_dtype(value)); }

Value* axes_from(Builder& graph, Value* x, int64_t first) {
  if (!x->type.has_rank) {
    Value* rank = graph.add("Size", {graph.add("Shape", {x})});
    return graph.add("Range", {graph.integer(first), rank, graph.integer(1)});
  }
  Integers axes;
  for (int64_t axis = first; axis < x->type.rank(); ++axis) axes.push_back(axis);
  return graph.integers(axes);
}

Value* along_axis(Builder& graph, Value* list, Value* x, int64_t axis) {
  if (!x->type.has_rank) {
    Value* later_axes = axes_from(graph, x, axis + 1);
    return graph.add("Unsqueeze", {list, graph.add("Sub", {later_axes, graph.integer(axis)})});
  }
  Integers added;
  for (int64_t later = axis + 1; later < x->type.rank(); ++later) added.push_back(later - axis);
  return added.empty() ? list : graph.add("Unsqueeze", {list, graph.integers(added)});
}

Value* reshape_to(Builder& graph, Value* x, const Values& dimension_lists) {
  Value* shape = dimension_lists.size() == 1 ? dimension_lists[0] : graph.add("Concat", dimension_lists, {{"axis", 0}});
  return graph.add("Reshape", {x, shape}, {{"allowzero", 1}});
}

Value* dims_of(Builder& graph, Value* x, int64_t start, int64_t end) {
  return graph.add("Shape", {x}, {{"start", start}, {"end", end}});
}

Value* rotate_axes(Builder& graph, Value* x, int64_t first, int64_t middle, int64_t last) {
  if (!x->type.has_rank) {
    const Values parts{dims_of(graph, x, 0, first), dims_of(graph, x, first, middle), dims_of(graph, x, middle, last),
                       dims_of(graph, x, last)};
    Values sizes;
    for (Value* part : parts) sizes.push_back(graph.add("ReduceProd", {part}));
    Value* rotated = graph.add("Transpose", {reshape_to(graph, x, sizes)}, {{"perm", Integers{0, 2, 1, 3}}});
    return reshape_to(graph, rotated, {parts[0], parts[2], parts[1], parts[3]});
  }
  const int64_t rank = x->type.rank();
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  const auto at = [&](int64_t axis) {
    return order.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  if (at(first) >= at(middle) || at(middle) >= at(last)) return x;
  std::rotate(at(first), at(middle), at(last));
  return graph.add("Transpose", {x}, {{"perm", order}});
}

Value* transpose_matrices(Builder& graph, Value* x) { return rotate_axes(graph, x, -2, -1, max_rank); }

Value* lp_norm(Builder& graph, Value* x, Value* axes, int64_t p) {
  if (p <= 2) return graph.add(p == 1 ? "ReduceL1" : "ReduceL2", {x, axes});
  const auto power = static_cast<double>(p);
  Value* powers = graph.add("Pow", {graph.add("Abs", {x}), graph.scalar_like(power, x)});
  return graph.add("Pow", {graph.add("ReduceSum", {powers, axes}), graph.scalar_like(1 / power, x)});
}

}  // namespace treadle
