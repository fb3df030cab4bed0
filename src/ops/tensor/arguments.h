// Reading and checking the small inputs and attributes that steer an operator.
#pragma once

#include <bitset>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "treadle/extend/dtype_set.h"
#include "treadle/extend/inference.h"

namespace treadle {

using AxisSet = std::bitset<max_rank>;

// For rules.

// Checks that an input holds one element.
void require_single(Inference& op, size_t input);
// Checks that an input is a list (a scalar counts as a list of one), and returns its length.
Dim list_length(Inference& op, size_t input);
// A value-dependent list, if it is known. One that is absent is empty.
std::optional<Dims> dim_list(Inference& op, size_t input);
std::optional<Shape> integer_list(Inference& op, size_t input);
// A value-dependent input of one element, if it is known.
std::optional<Dim> dim_scalar(Inference& op, size_t input);
// Gives the first output this rank and unknown sizes, if the rank is a constant.
void set_rank_only(Inference& op, Dim rank);
// Checks that the axes are in range and differ, and counts them from the front.
Shape distinct_axes(const Inference& op, std::span<const int64_t> axes, int64_t rank);
// Checks that a text attribute is one of `choices`.
void require_choice(const Inference& op, std::string_view attribute, std::initializer_list<std::string_view> choices);

// An `output_dtype`: that of the attribute "dtype" if there is one, and otherwise that of the first input.
DType stated_or_input_dtype(Inference& op, size_t output);

// For kernels. None allocates up to rank 6.

constexpr int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }
// Empty for an absent input.
Shape read_integers(const TensorView& list);
// 0, 1, ..., count - 1.
Shape first_axes(int64_t count);
AxisSet axis_set(std::span<const int64_t> axes, int64_t rank);
// Counts an index that comes from data from the front. Throws `KernelError` unless it is in [-size, size).
int64_t checked_index(int64_t index, int64_t size);

// A tensor seen as [outer, length, inner] around one axis.
struct AroundAxis {
  int64_t outer;
  int64_t length;
  int64_t inner;

  AroundAxis(const TensorView& tensor, int64_t axis)
      : outer(tensor.size(0, from_front(axis, tensor.rank()))),
        length(tensor.dim(axis)),
        inner(tensor.size(from_front(axis, tensor.rank()) + 1, tensor.rank())) {}

  // A lane is the `length` elements, `inner` apart, that differ only along the axis.
  int64_t lanes() const { return outer * inner; }
  int64_t offset(int64_t lane, int64_t position) const {
    return (lane / inner * length + position) * inner + lane % inner;
  }
};

}  // namespace treadle
