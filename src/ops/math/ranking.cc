// Operators that find the largest or smallest elements along an axis.

#include "ops/definition.h"
#include "ops/math/definitions.h"
#include "ops/math/wide_arithmetic.h"
#include "ops/tensor/bytes.h"

namespace treadle {
namespace {

void infer_extreme_position(Inference& op) {
  const Type& input = op.input(0);
  const int64_t axis = op.axis(op.attributes().integer("axis"), input.rank());
  Dims shape = input.shape;
  shape[axis] = 1;
  op.require_at_most(min(product(shape), 1), input.dim(axis), "axis {} of {} has no element to choose", axis,
                     input.shape);
  if (!op.attributes().flag("keepdims")) shape.erase(shape.begin() + axis);
  op.set_output(0, std::move(shape));
}

// NaN wins on both sides, as in NumPy, so that the position is that of ReduceMax's or ReduceMin's result.
template <bool FindsLargest>
void find_extreme_positions(Launch& launch) {
  const TensorView input = launch.input(0);
  const AroundAxis around(input, launch.attributes().integer("axis"));
  const bool prefers_last = launch.attributes().flag("select_last_index");
  std::vector<int64_t> keys = sort_keys(input);
  if (!FindsLargest) {
    const bool may_be_nan = dtypes::floats.contains(input.dtype);
    for (int64_t& key : keys) key = may_be_nan && key == Interval::highest ? key : ~key;
  }
  auto* positions = launch.output(0).as<int64_t>();
  for (int64_t lane = 0; lane < around.lanes(); ++lane) {
    const int64_t* row = keys.data() + around.offset(lane, 0);
    int64_t best = 0;
    for (int64_t position = 1; position < around.length; ++position) {
      const int64_t key = row[position * around.inner];
      if (key > row[best * around.inner] || (prefers_last && key == row[best * around.inner])) best = position;
    }
    positions[lane] = best;
  }
}

OpDefinition extreme_position_operator(const char* name, void (*kernel)(Launch&)) {
  return {.name = name,
          .inputs = {required("data", dtypes::numbers)},
          .outputs = {required("positions", DType::int64)},
          .attributes = {{"axis", 0}, {"keepdims", 1}, {"select_last_index", 0}},
          .infer = infer_extreme_position,
          .reference = kernel};
}

void infer_top_k(Inference& op) {
  const Type& input = op.input(0);
  const int64_t axis = op.axis(op.attributes().integer("axis"), input.rank());
  const std::optional<Dim> count = dim_scalar(op, 1);
  if (count)
    op.require_at_most(*count, input.dim(axis), "k is {}, but axis {} of {} is shorter", *count, axis, input.shape);
  Dims shape = input.shape;
  shape[axis] = count ? *count : op.unknown_dim(input.dim(axis));
  op.set_output(0, shape);
  op.set_output(1, std::move(shape));
}

// Sorts even where that is not asked for, which any order satisfies.
void find_top_k(Launch& launch) {
  const TensorView input = launch.input(0);
  const TensorView values = launch.output(0);
  const TensorView indices = launch.output(1);
  const int64_t axis = launch.attributes().integer("axis");
  const AroundAxis from(input, axis);
  const AroundAxis to(values, axis);
  const bool finds_largest = launch.attributes().flag("largest");
  const std::vector<int64_t> keys = sort_keys(input);
  // Keys with their positions, so that the earlier of two equals comes first.
  std::vector<std::pair<int64_t, int64_t>> ranked(static_cast<size_t>(from.length));
  for (int64_t lane = 0; lane < from.lanes(); ++lane) {
    const int64_t* row = keys.data() + from.offset(lane, 0);
    for (int64_t position = 0; position < from.length; ++position) {
      const int64_t key = row[position * from.inner];
      ranked[position] = {finds_largest ? ~key : key, position};
    }
    std::partial_sort(ranked.begin(), ranked.begin() + to.length, ranked.end());
    for (int64_t rank = 0; rank < to.length; ++rank) {
      copy_run(input, from.offset(lane, ranked[rank].second), values, to.offset(lane, rank), 1);
      if (indices) indices.as<int64_t>()[to.offset(lane, rank)] = ranked[rank].second;
    }
  }
}

}  // namespace

void add_rankings(Registry& registry) {
  registry.add_operator(extreme_position_operator("ArgMax", find_extreme_positions<true>));
  registry.add_operator(extreme_position_operator("ArgMin", find_extreme_positions<false>));
  registry.add_operator({
      .name = "TopK",
      .inputs = {required("x", dtypes::numbers, 'T'), required("k", DType::int64).value_dependent()},
      .outputs = {required("values", dtypes::numbers, 'T'), optional("indices", DType::int64)},
      .attributes = {{"axis", -1}, {"largest", 1}, {"sorted", 1}},
      .infer = infer_top_k,
      .reference = find_top_k,
  });
}

}  // namespace treadle
