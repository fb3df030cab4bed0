// Cutting a tensor into a sequence along an axis, and joining one again.
#include <algorithm>

#include "base/strided_copy.h"
#include "ops/collection/container_operands.h"
#include "ops/definition.h"
#include "ops/tensor/arguments.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

// The ranks of a sequence's tensors are known only to the kernel.
int64_t axis_of_rank(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail<KernelError>("axis {} is outside a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

// Calls `visit` with the length of each part of an axis of size `total`.
template <class Visit>
void for_each_part(const TensorView& split, int64_t total, const Visit& visit) {
  const Elements<int64_t> lengths(split, 1);
  if (!split || split.rank() == 0) {
    if (lengths[0] <= 0) fail<KernelError>("cannot split into parts of length {}", lengths[0]);
    for (int64_t rest = total; rest > 0; rest -= lengths[0]) visit(std::min(rest, lengths[0]));
    return;
  }
  int64_t rest = total;
  for (int64_t index = 0; index < split.size() && rest >= 0; ++index)
    rest = lengths[index] < 0 ? -1 : rest - lengths[index];
  if (rest != 0)
    fail<KernelError>("cannot split an axis of size {} into the lengths {}", total, to_string(read_integers(split)));
  for (int64_t index = 0; index < split.size(); ++index) visit(lengths[index]);
}

// The first element at `position` along `axis`.
std::byte* slab_at(const TensorView& tensor, int64_t axis, int64_t position) {
  return tensor.as<std::byte>() + position * tensor.size(axis + 1, tensor.rank()) * size_of(tensor.dtype);
}

void split_to_sequence(Launch& launch) {
  const TensorView x = launch.input(0);
  const int64_t axis = axis_of_rank(launch.attributes().integer("axis"), x.rank());
  // ONNX ignores `keepdims` beside any split. PyTorch exported `unbind` with a split of 1, and ONNX Runtime obliges.
  const TensorView split = launch.input(1);
  const bool splits_singly = !split || (split.rank() == 0 && element_as<int64_t>(split) == 1);
  const bool drops_axis = splits_singly && !launch.attributes().flag("keepdims");
  const auto shape_of_part = [&](int64_t length, bool without_axis) {
    Shape shape = x.shape;
    shape[axis] = length;
    if (without_axis) shape.erase(shape.begin() + axis);
    return shape;
  };
  int64_t bytes = 0;
  WorkMeter meter(launch);
  for_each_part(split, x.dim(axis), [&](int64_t length) {
    meter.add(0);
    const Shape shape = shape_of_part(length, drops_axis);
    const TensorView part(x.dtype, shape, nullptr);
    bytes += container_size({&part, 1});
  });
  auto* place = launch.resize_output(0, Shape{bytes}).as<std::byte>();
  int64_t start = 0;
  for_each_part(split, x.dim(axis), [&](int64_t length) {
    const Shape shape = shape_of_part(length, false);
    void* part = append_item(x.dtype, shape_of_part(length, drops_axis), place).data;
    strided_copy(shape, size_of(x.dtype), slab_at(x, axis, start), row_major_strides(x.shape), part,
                 row_major_strides(shape));
    start += length;
  });
  link_items(launch.output(0).data, 0, bytes);
}

void concatenate_sequence(Launch& launch) {
  const TensorView sequence = launch.input(0);
  const TensorView first = item_at(sequence, 0);
  if (!first) fail<KernelError>("cannot concatenate an empty sequence");
  const bool adds_axis = launch.attributes().flag("new_axis");
  const int64_t rank = first.rank() + (adds_axis ? 1 : 0);
  const int64_t axis = axis_of_rank(launch.attributes().integer("axis"), rank);
  const auto shape_of = [&](const TensorView& item) {
    Shape shape = item.shape;
    if (adds_axis) shape.insert(shape.begin() + axis, 1);
    return shape;
  };

  Shape joined = shape_of(first);
  int64_t total = 0;
  const DType dtype = launch.output(0).dtype;
  for_each_item(sequence, [&](const TensorView& item) {
    // A run's caller can put anything in a container.
    if (item.dtype != dtype) fail<KernelError>("a sequence of {} holds {}", name_of(dtype), name_of(item.dtype));
    const bool has_rank = item.rank() == first.rank();
    if (has_rank) joined[axis] = shape_of(item)[axis];
    if (!has_rank || shape_of(item) != joined) {
      fail<KernelError>("cannot join {} and {} along axis {}", to_string(first.shape), to_string(item.shape), axis);
    }
    total = saturating_add(total, joined[axis]);
  });
  joined[axis] = total;

  const TensorView y = launch.resize_output(0, joined);
  int64_t start = 0;
  for_each_item(sequence, [&](const TensorView& item) {
    const Shape shape = shape_of(item);
    strided_copy(shape, size_of(y.dtype), item.data, row_major_strides(shape), slab_at(y, axis, start),
                 row_major_strides(joined));
    start += shape[axis];
  });
}

}  // namespace

void add_sequence_splitting(Registry& registry) {
  registry.add_operator({
      .name = "SplitToSequence",
      .inputs = {required("x"), optional("split", dtypes::indices)},
      .outputs = {required("sequence", DType::container)},
      .attributes = {{"axis", 0}, {"keepdims", true}},
      .infer = [](Inference& op) { op.set_container(0, ValueKind::sequence, op.input(0).dtype); },
      .reference = split_to_sequence,
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
  });
  registry.add_operator({
      .name = "ConcatFromSequence",
      .inputs = {required("sequence", DType::container)},
      .outputs = {required("y")},
      .attributes = {required_attribute("axis", AttributeKind::integer), {"new_axis", false}},
      .output_dtype = [](Inference& op, size_t) { return sequence_dtype(op, 0); },
      // Even the rank depends on the data.
      .infer = [](Inference&) {},
      .reference = concatenate_sequence,
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
  });
}

}  // namespace treadle
