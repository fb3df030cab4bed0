#include "ops/tensor/arguments.h"

#include <algorithm>
#include <numeric>

#include "ops/definition.h"

namespace treadle {
namespace {

const std::string& input_name(const Inference& op, size_t input) {
  return op.node().definition().input_slot(input).name;
}

}  // namespace

void require_single(Inference& op, size_t input) {
  const Type& type = op.input(input);
  op.require_equal(type.size(), 1, "{} must hold one element, but has the shape {}", input_name(op, input), type.shape);
}

Dim list_length(Inference& op, size_t input) {
  const Type& type = op.input(input);
  // Some converters write a list as a row or a column.
  const auto long_axes = std::ranges::count_if(type.shape, [](Dim size) { return surely_differ(size, 1); });
  op.require(long_axes <= 1, "{} must be a list, but has the shape {}", input_name(op, input), type.shape);
  return type.size();
}

std::optional<Dims> dim_list(Inference& op, size_t input) {
  if (!op.has_input(input) || list_length(op, input) == 0) return Dims{};
  return op.elements(input);
}

std::optional<Shape> integer_list(Inference& op, size_t input) {
  if (!op.has_input(input) || list_length(op, input) == 0) return Shape{};
  return op.integers(input);
}

std::optional<Dim> dim_scalar(Inference& op, size_t input) {
  require_single(op, input);
  const std::optional<Dims> elements = op.elements(input);
  if (!elements) return std::nullopt;
  return elements->front();
}

void set_rank_only(Inference& op, Dim rank) {
  if (!rank.is_constant()) return;
  op.require(rank.value() >= 0 && rank.value() <= max_rank, "the output would have the rank {}", rank);
  op.set_output(0, op.unknown_dims(rank.value()));
}

Shape distinct_axes(const Inference& op, std::span<const int64_t> axes, int64_t rank) {
  Shape result;
  for (const int64_t given : axes) {
    const int64_t axis = op.axis(given, rank);
    op.require(std::find(result.begin(), result.end(), axis) == result.end(), "axis {} is listed twice", axis);
    result.push_back(axis);
  }
  return result;
}

void require_choice(const Inference& op, std::string_view attribute, std::initializer_list<std::string_view> choices) {
  const std::string& value = op.attributes().text(attribute);
  if (std::find(choices.begin(), choices.end(), value) != choices.end()) return;
  op.fail("{} is {}, but must be one of {}", attribute, quote(value), quote_all(Texts(choices.begin(), choices.end())));
}

DType stated_or_input_dtype(Inference& op, size_t /*output*/) {
  return op.attributes().has("dtype") ? op.attributes().dtype("dtype") : op.input(0).dtype;
}

Shape read_integers(const TensorView& list) {
  if (!list) return {};
  Shape values(static_cast<size_t>(list.size()), 0);
  convert_elements(list.dtype, list.data, DType::int64, values.data(), list.size());
  return values;
}

Shape first_axes(int64_t count) {
  Shape axes(static_cast<size_t>(count), 0);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

AxisSet axis_set(std::span<const int64_t> axes, int64_t rank) {
  AxisSet set;
  for (const int64_t axis : axes) set.set(from_front(axis, rank));
  return set;
}

int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) fail<KernelError>("index {} is out of range for an axis of size {}", index, size);
  return from_front(index, size);
}

}  // namespace treadle
