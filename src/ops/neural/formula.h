// Pieces that the decompositions of neural operators share. They read types, and cope with unknown ranks.
#pragma once

#include <cstdint>

#include "treadle/extend/builder.h"

namespace treadle {

// float64 stays; every other type computes in float32.
DType arithmetic_dtype(const Value* value);
Value* widen(Builder& graph, Value* value);

// The list of the axes of `x` from `first` on.
Value* axes_from(Builder& graph, Value* x, int64_t first);
// Reshapes a list so that it broadcasts along `axis` of `x`.
Value* along_axis(Builder& graph, Value* list, Value* x, int64_t axis);
// Joins lists of dimensions and reshapes to them; a 0 is a real zero.
Value* reshape_to(Builder& graph, Value* x, const Values& dimension_lists);
// The dimensions of `x` in [start, end), as a list. Negative axes count from the end.
Value* dims_of(Builder& graph, Value* x, int64_t start, int64_t end = max_rank);

// Moves the axes [middle, last) in front of [first, middle). Bounds count as in a slice.
Value* rotate_axes(Builder& graph, Value* x, int64_t first, int64_t middle, int64_t last);
// Swaps the last two axes, if there are two.
Value* transpose_matrices(Builder& graph, Value* x);

// The sum of |x| to the power of `p` over `axes`, which are kept, to the power of 1 / p.
Value* lp_norm(Builder& graph, Value* x, Value* axes, int64_t p);

}  // namespace treadle
