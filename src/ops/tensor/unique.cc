// Finds the distinct elements of a tensor, or its distinct slices along an axis.
#include <compare>
#include <functional>
#include <numeric>

#include "ops/definition.h"
#include "ops/math/sort_keys.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/bytes.h"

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
  return [keys = SortKeys(input)](int64_t a, int64_t b) { return keys[a] <=> keys[b]; };
}

// Equal slices, as a range of the sorted positions. The earliest comes first.
using UniqueGroup = std::span<const int64_t>;

template <class Compare>
std::span<UniqueGroup> group_positions(Scratch& scratch, int64_t length, const Compare& compare) {
  const std::span<int64_t> positions = scratch.take<int64_t>(length);
  std::iota(positions.begin(), positions.end(), 0);
  std::sort(positions.begin(), positions.end(), [&](int64_t a, int64_t b) { return compare(a, b) < 0; });
  const std::span<UniqueGroup> groups = scratch.take<UniqueGroup>(length);
  size_t count = 0;
  for (auto first = positions.begin(); first != positions.end();) {
    const auto end =
        std::find_if(first + 1, positions.end(), [&](int64_t other) { return compare(*first, other) != 0; });
    std::iter_swap(first, std::min_element(first, end));
    groups[count++] = {std::exchange(first, end), end};
  }
  return groups.first(count);
}

std::span<UniqueGroup> group_slices(Scratch& scratch, const TensorView& input, const AroundAxis& around) {
  if (around.lanes() == 1 && dtypes::convertible.contains(input.dtype)) {
    const SortKeys key_of(input);
    const std::span<int64_t> keys = scratch.take<int64_t>(around.length);
    for (int64_t position = 0; position < around.length; ++position) keys[position] = key_of[position];
    return group_positions(scratch, around.length, [keys](int64_t a, int64_t b) { return keys[a] <=> keys[b]; });
  }
  const ElementOrder order = element_order(input);
  return group_positions(scratch, around.length, [&](int64_t a, int64_t b) {
    if (around.lanes() == 1) return order(a, b);
    for (int64_t lane = 0; lane < around.lanes(); ++lane) {
      const std::weak_ordering result = order(around.offset(lane, a), around.offset(lane, b));
      if (result != 0) return result;
    }
    return std::weak_ordering::equivalent;
  });
}

Dim unique_scratch(const Inference& op) {
  const Dim length =
      op.attributes().has("axis") ? op.input(0).dim(op.attributes().integer("axis")) : op.input(0).size();
  return 2 * scratch_for<int64_t>(length) + scratch_for<UniqueGroup>(length);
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
  Scratch scratch(launch);
  const std::span<UniqueGroup> groups = group_slices(scratch, input, around);
  if (!launch.attributes().flag("sorted"))
    std::ranges::sort(groups, {}, [](UniqueGroup group) { return group.front(); });
  const int64_t count = shape[axis] = std::ssize(groups);
  take_positions(
      input, around, count, [&](int64_t group) { return groups[group].front(); }, launch.resize_output(0, shape));
  auto* firsts = launch.resize_output(1, Shape{count}).as<int64_t>();
  auto* group_of = launch.resize_output(2, Shape{around.length}).as<int64_t>();
  auto* sizes = launch.resize_output(3, Shape{count}).as<int64_t>();
  for (int64_t group = 0; group < count; ++group) {
    if (firsts != nullptr) firsts[group] = groups[group].front();
    if (sizes != nullptr) sizes[group] = std::ssize(groups[group]);
    if (group_of == nullptr) continue;
    for (const int64_t position : groups[group]) group_of[position] = group;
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
      .scratch = unique_scratch,
      .shape_class = ShapeClass::bounded,
  });
}

}  // namespace treadle
