#include "ops/transformer/heads.h"

namespace treadle {

Value* unflatten_heads(Builder& graph, Value* packed, int64_t heads) {
  Value* size = graph.add("Div", {graph.size_of_axis(packed, -1), graph.integer(heads)});
  return graph.add("Reshape", {packed, graph.add("Concat", {graph.integers({0, 0, heads}), size}, {{"axis", 0}})});
}

Value* split_heads(Builder& graph, Value* packed, int64_t heads) {
  return graph.add("Transpose", {unflatten_heads(graph, packed, heads)}, {{"perm", Integers{0, 2, 1, 3}}});
}

Value* merge_heads(Builder& graph, Value* split) {
  Value* width = graph.add("Mul", {graph.size_of_axis(split, 1), graph.size_of_axis(split, 3)});
  Value* by_position = graph.add("Transpose", {split}, {{"perm", Integers{0, 2, 1, 3}}});
  return graph.add("Reshape", {by_position, graph.add("Concat", {graph.integers({0, 0}), width}, {{"axis", 0}})});
}

Dims shape_by_heads(Inference& op, std::string_view name, const Dims& shape, int64_t heads) {
  if (heads == 0) {
    op.require(shape.size() == 4, "{} has shape {}: it needs rank 4, or rank 3 and a number of heads", name, shape);
    return shape;
  }
  op.require(shape.size() == 3 && heads > 0, "cannot split {} of shape {} into {} heads", name, shape, heads);
  op.require_equal(floor_mod(shape[2], heads), 0, "cannot split {} of shape {} into {} heads", name, shape, heads);
  return {shape[0], heads, shape[1], floor_div(shape[2], heads)};
}

}  // namespace treadle
