#include "ops/tensor/slice.h"

#include <limits>

#include "base/strided_copy.h"
#include "ops/definition.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/bytes.h"
#include "ops/tensor/mover.h"
#include "ops/tensor/symbolic_elements.h"
#include "treadle/extend/pattern.h"

namespace treadle {
namespace {

// No axis is this long.
constexpr int64_t beyond_any_axis = int64_t{1} << 56;

// Exporters say "to the end" with the extremes of int64 or of int32.
bool is_past_the_end(Dim index) {
  return index.is_constant() &&
         (index.value() >= beyond_any_axis || index.value() == std::numeric_limits<int32_t>::max());
}

bool is_before_the_start(Dim index) {
  return index.is_constant() &&
         (index.value() <= -beyond_any_axis || index.value() == std::numeric_limits<int32_t>::min());
}

// An index counted from the front, not yet clamped.
Dim slice_position(Dim index, Dim size) {
  if (is_past_the_end(index)) return size;
  if (is_before_the_start(index)) return -1;
  if (index.range().min >= 0) return index;
  return index.range().max < 0 ? index + size : select(is_less(index, 0), index + size, index);
}

// An end beyond the other leaves nothing to take, so each needs clamping on one side only, which keeps sizes simple.
Dim first_taken(Dim start, Dim size, int64_t step) {
  const Dim position = max(slice_position(start, size), 0);
  return step > 0 ? position : min(position, size - 1);
}

Dim taken_count(Dim start, Dim end, Dim size, int64_t step) {
  const int64_t distance = std::abs(std::clamp(step, -beyond_any_axis, beyond_any_axis));
  // ONNX Runtime reads the largest index as "to the end" in either direction, and exporters rely on that.
  if (step < 0 && (end == Interval::highest || end == std::numeric_limits<int32_t>::max())) end = Interval::lowest;
  const bool is_from_the_back = start.range().max < 0 && !is_before_the_start(start);
  if (step > 0 && is_from_the_back && is_past_the_end(end)) return ceil_div(min(-start, size), distance);
  if (step < 0 && (start == -1 || is_past_the_end(start)) && is_before_the_start(end)) return ceil_div(size, distance);
  const Dim first = first_taken(start, size, step);
  const Dim last = slice_position(end, size);
  return ceil_div(max(step > 0 ? min(last, size) - first : first - max(last, -1), 0), distance);
}

SliceWindow window_of(std::span<const int64_t> from, std::span<const int64_t> to, const Shape& starts, Shape axes,
                      const Shape& steps) {
  if (axes.empty()) axes = first_axes(std::ssize(starts));
  SliceWindow window{.strides = row_major_strides(from)};
  for (size_t index = 0; index < starts.size(); ++index) {
    const int64_t axis = from_front(axes[index], std::ssize(from));
    const int64_t step = steps.empty() ? 1 : steps[index];
    window.offset += first_taken(starts[index], from[axis], step).value() * window.strides[axis];
    // A step that is never taken may be of any size.
    if (to[axis] > 1) window.strides[axis] *= step;
  }
  return window;
}

void slice_elements(Inference& op, const Shape& axes, const Shape& steps) {
  const Type& input = op.input(0);
  const std::optional<Shape> shape = followed_shape(op);
  const std::optional<Shape> starts = integer_list(op, 1);
  if (!input.elements || !shape || !starts) return;
  Dims elements(static_cast<size_t>(element_count(*shape)), 0);
  if (!elements.empty()) {
    const SliceWindow window = window_of(shape_of_elements(input), *shape, *starts, axes, steps);
    strided_copy(*shape, sizeof(Dim), input.elements->data() + window.offset, window.strides, elements.data(),
                 row_major_strides(*shape));
  }
  op.set_elements(0, std::move(elements));
}

void infer_slice(Inference& op) {
  const Type& input = op.input(0);
  const Dim count = list_length(op, 1);
  for (size_t other = 2; other <= 4; ++other) {
    if (!op.has_input(other)) continue;
    op.require_equal(list_length(op, other), count, "starts, ends, axes and steps must have the same length");
  }
  op.require_at_most(count, input.rank(), "has {} starts for the shape {}", count, input.shape);
  std::optional<Shape> axes = integer_list(op, 3);
  if (!op.has_input(3)) axes = count.is_constant() ? std::optional(first_axes(count.value())) : std::nullopt;
  const std::optional<Dims> starts = dim_list(op, 1);
  const std::optional<Dims> ends = dim_list(op, 2);
  const std::optional<Shape> steps = integer_list(op, 4);
  Dims shape = input.shape;
  if (!axes || !starts || !ends || !steps) {
    for (const int64_t axis : axes ? distinct_axes(op, *axes, input.rank()) : first_axes(input.rank())) {
      shape[axis] = op.unknown_dim(shape[axis]);
    }
    return op.set_output(0, std::move(shape));
  }
  const Shape sliced = distinct_axes(op, *axes, input.rank());
  for (size_t index = 0; index < sliced.size(); ++index) {
    const int64_t step = steps->empty() ? 1 : (*steps)[index];
    op.require(step != 0, "the step on axis {} is 0", sliced[index]);
    shape[sliced[index]] = taken_count((*starts)[index], (*ends)[index], shape[sliced[index]], step);
  }
  op.set_output(0, std::move(shape));
  slice_elements(op, sliced, *steps);
}

void take_slice(Launch& launch) {
  const TensorView input = launch.input(0);
  const TensorView output = launch.output(0);
  const SliceWindow window = slice_window(launch);
  strided_copy(output.shape, size_of(input.dtype), element_address(input, window.offset), window.strides, output.data,
               row_major_strides(output.shape));
}

}  // namespace

std::optional<int64_t> first_sliced_position(const Node& slice, int64_t axis) {
  const Type& whole = slice.input(0)->type;
  const std::optional<double> start = scalar_of(slice.input(1));
  const std::optional<double> sliced = slice.input(3) != nullptr ? scalar_of(slice.input(3)) : 0;
  if (!start || !sliced || (slice.input(4) != nullptr && scalar_of(slice.input(4)) != 1.0) ||
      from_front(static_cast<int64_t>(*sliced), whole.rank()) != axis || !whole.dim(axis).is_constant()) {
    return std::nullopt;
  }
  const auto size = static_cast<double>(whole.dim(axis).value());
  return static_cast<int64_t>(std::clamp(*start < 0 ? *start + size : *start, 0.0, size));
}

SliceWindow slice_window(const Operands& operands) {
  return window_of(operands.input(0).shape, operands.output(0).shape, read_integers(operands.input(1)),
                   read_integers(operands.input(3)), read_integers(operands.input(4)));
}

void add_slice(Registry& registry) {
  registry.add_operator(
      mover("Slice",
            {required("starts", dtypes::indices).value_dependent(), required("ends", dtypes::indices).value_dependent(),
             optional("axes", dtypes::indices).value_dependent(), optional("steps", dtypes::indices).value_dependent()},
            {}, infer_slice, take_slice));
}

}  // namespace treadle
