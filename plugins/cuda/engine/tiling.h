// From shapes and formats to what the bodies take: strides, spaces and teams.
#pragma once

#include <span>

#include "bodies/space.h"
#include "bodies/team.h"
#include "treadle/extend/graph.h"
#include "treadle/extend/kernel.h"

namespace treadle::cuda {

inline int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

// In elements, for each axis of the origin shape. The format may only reorder the axes.
Shape strides_of(std::span<const int64_t> shape, const StorageFormat& format = {});
Shape input_strides(const Operands& operands, size_t index);
Shape output_strides(const Operands& operands, size_t index = 0);
// The strides under which a tensor looks like one of a larger rank: 0 where it is repeated.
Shape broadcast_strides(std::span<const int64_t> shape, const Shape& strides, size_t rank);
// The axes, the one with the smallest stride first.
Shape axes_by_stride(const Shape& strides);

// An operand's stride for each axis of a shape, and where its strides in the space go.
struct Walker {
  Shape strides;
  int64_t* in_space = nullptr;
};

// Walks a shape in the order of the first operand's memory, with as few axes as all operands allow.
Space space_for(std::span<const int64_t> shape, std::span<const Walker> walkers);
inline Space space_for(std::span<const int64_t> shape, std::initializer_list<Walker> walkers) {
  return space_for(shape, std::span(walkers.begin(), walkers.size()));
}

// Deals out `count` rows of `length` elements. In a contiguous row, neighbouring elements are neighbours in memory.
Rows rows_for(int64_t count, int64_t length, bool is_contiguous);

}  // namespace treadle::cuda
