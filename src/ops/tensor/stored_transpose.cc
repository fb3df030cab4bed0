#include "ops/tensor/stored_transpose.h"

#include "ops/tensor/arguments.h"
#include "ops/tensor/permutation.h"

namespace treadle {
namespace {

bool only_permutes(const Value& value) {
  const StorageFormat& format = value.format;
  return value.type.has_rank && format.inserted_axes.empty() && format.block_axis < 0 &&
         (format.order.empty() || std::ssize(format.order) == value.type.rank());
}

// The `names` of a value's axes, in the order of storage, without those of size 1.
Shape stored_axes(const Value& value, const Shape& names) {
  Shape stored;
  for (int64_t position = 0; position < value.type.rank(); ++position) {
    const int64_t axis = value.format.order.empty() ? position : value.format.order[position];
    if (value.type.dim(axis) != 1) stored.push_back(names[axis]);
  }
  return stored;
}

}  // namespace

bool moves_no_element(const Node& node) {
  const bool transposes = node.op() == "Transpose";
  if (!transposes && node.op() != "Reformat") return false;
  const Value& input = *node.input(0);
  const Value& output = *node.output();
  if (!only_permutes(input) || !only_permutes(output)) return false;
  if (input.format.is_plain() && output.format.is_plain()) return false;
  const Shape axes = first_axes(input.type.rank());
  return stored_axes(input, axes) ==
         stored_axes(output, transposes ? transpose_order(node.attributes, input.type.rank()) : axes);
}

}  // namespace treadle
