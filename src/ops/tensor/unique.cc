// Finds the distinct elements of a tensor, or its distinct slices along an axis.
#include <compare>
#include <functional>
#include <map>

#include "ops/definition.h"
#include "ops/math/wide_arithmetic.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/bytes.h"
#include "ops/tensor/definitions.h"

namespace treadle {
namespace {

// Compares two elements by their positions.
using ElementOrder = std::function<std::weak_ordering(int64_t, int64_t)>;

ElementOrder element_order(const TensorView& input) {
  if (input.dtype == DType::string) {
    return [texts = input.as<std::string_view>()](int64_t a, int64_t b) { return texts[a] <=> texts[b]; };
  }
  if (!dtypes::convertible.contains(input.dtype)) {
    const Shape parts = {2 * input.size()};
    const DType part = input.dtype == DType::complex64 ? DType::float32 : DType::float64;
    return [order = element_order(TensorView(part, parts, input.data))](int64_t a, int64_t b) {
      const std::weak_ordering real = order(2 * a, 2 * b);
      return real != 0 ? real : order(2 * a + 1, 2 * b + 1);
    };
  }
  return [keys = sort_keys(input)](int64_t a, int64_t b) { return keys[a] <=> keys[b]; };
}

// Positions along the axis, grouped by equal slices.
struct UniqueGroups {
  std::vector<int64_t> firsts;
  std::vector<int64_t> group_of;
  std::vector<int64_t> counts;
};

UniqueGroups group_slices(const TensorView& input, const AroundAxis& around, bool is_sorted) {
  const ElementOrder order = element_order(input);
  const auto precedes = [&](int64_t a, int64_t b) {
    for (int64_t lane = 0; lane < around.lanes(); ++lane) {
      const std::weak_ordering result = order(around.offset(lane, a), around.offset(lane, b));
      if (result != 0) return result < 0;
    }
    return false;
  };
  // From the first position of each group to its size.
  std::map<int64_t, int64_t, decltype(precedes)> seen(precedes);
  UniqueGroups groups;
  for (int64_t position = 0; position < around.length; ++position) {
    const auto [entry, is_new] = seen.try_emplace(position, 0);
    ++entry->second;
    groups.group_of.push_back(entry->first);
    if (is_new && !is_sorted) groups.firsts.push_back(position);
  }
  if (is_sorted) {
    for (const auto& entry : seen) groups.firsts.push_back(entry.first);
  }
  std::vector<int64_t> group_at(groups.group_of.size());
  for (const int64_t first : groups.firsts) {
    group_at[first] = std::ssize(groups.counts);
    groups.counts.push_back(seen.at(first));
  }
  for (int64_t& group : groups.group_of) group = group_at[group];
  return groups;
}

void infer_unique(Inference& op) {
  const Type& input = op.input(0);
  const bool has_axis = op.attributes().has("axis");
  const int64_t axis = has_axis ? op.axis(op.attributes().integer("axis"), input.rank()) : 0;
  Dims shape = has_axis ? input.shape : Dims{input.size()};
  const Dim length = shape[axis];
  const Dim count = op.data_dim(length);
  shape[axis] = count;
  op.set_output(0, std::move(shape));
  op.set_output(1, Dims{count});
  op.set_output(2, Dims{length});
  op.set_output(3, Dims{count});
}

void find_unique(Launch& launch) {
  const TensorView input = launch.input(0);
  const bool has_axis = launch.attributes().has("axis");
  const int64_t axis = has_axis ? from_front(launch.attributes().integer("axis"), input.rank()) : 0;
  Shape shape = has_axis ? Shape(input.shape) : Shape{input.size()};
  const AroundAxis around(TensorView(input.dtype, shape, nullptr), axis);
  const UniqueGroups groups = group_slices(input, around, launch.attributes().flag("sorted"));
  shape[axis] = std::ssize(groups.firsts);
  take_positions(input, around, groups.firsts, launch.resize_output(0, shape));
  size_t output = 1;
  for (const std::vector<int64_t>* list : {&groups.firsts, &groups.group_of, &groups.counts}) {
    if (output < launch.output_count()) write_from(*list, launch.resize_output(output++, Shape{std::ssize(*list)}));
  }
}

}  // namespace

void add_unique(Registry& registry) {
  registry.add_operator({
      .name = "Unique",
      .inputs = {required("x", dtypes::tensors, 'T')},
      .outputs = {required("y", dtypes::tensors, 'T'), optional("indices", DType::int64),
                  optional("inverse_indices", DType::int64), optional("counts", DType::int64)},
      .attributes = {{"sorted", 1}, optional_attribute("axis", AttributeKind::integer)},
      .infer = infer_unique,
      .reference = find_unique,
      .shape_class = ShapeClass::bounded,
  });
}

}  // namespace treadle
