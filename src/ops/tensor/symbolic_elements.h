// Following the elements of small integer tensors through shape rules, so that arithmetic on shapes folds away.
#pragma once

#include <optional>

#include "treadle/extend/inference.h"

namespace treadle {

inline constexpr int64_t max_followed_elements = 64;

// The values of dimensions, if all are constants.
std::optional<Shape> constant_values(const Dims& dims);
// The shape of an output that is already set, if its elements are worth following.
std::optional<Shape> followed_shape(const Inference& op, size_t output = 0);
// The shape of an input whose elements are known.
Shape shape_of_elements(const Type& type);
// An input's elements, if they are known, under a shape that they broadcast to.
std::optional<Dims> broadcast_elements(const Type& type, const Shape& shape);
// Whether arithmetic on these might leave the type. A `Dim` saturates where a kernel wraps; sizes never get that far,
// but sentinels and hash multipliers do.
bool may_wrap(DType dtype, Dim a, Dim b);
// Gives the first output elements that were computed without limits, unless its type would make them wrap. Sizes that
// int32 might not hold are checked in each run instead, since some exporters do all their shape arithmetic in int32.
void set_elements_that_fit(Inference& op, const Dims& elements);

}  // namespace treadle
