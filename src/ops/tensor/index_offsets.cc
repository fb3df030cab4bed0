#include "ops/tensor/index_offsets.h"

#include "base/strided_copy.h"
#include "ops/definition.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/broadcast.h"

namespace treadle {

void check_element_indices(Inference& op, const Dims& indices) {
  const Type& data = op.input(0);
  constexpr std::string_view message = "indices of shape {} do not fit data of shape {}";
  op.require(std::ssize(indices) == data.rank(), message, indices, data.shape);
  const int64_t axis = op.axis(op.attributes().integer("axis"), data.rank());
  for (int64_t other = 0; other < data.rank(); ++other) {
    if (other != axis) op.require_at_most(indices[other], data.dim(other), message, indices, data.shape);
  }
}

AddressedRuns address_elements(const TensorView& data, const TensorView& indices, int64_t axis) {
  Shape strides = row_major_strides(data.shape);
  const int64_t axis_stride = std::exchange(strides[from_front(axis, data.rank())], 0);
  return {.count = indices.size(),
          .next = [positions = Elements<int64_t>(indices), base = StridedCursor(indices.shape, strides),
                   size = data.dim(axis), axis_stride, index = int64_t{0}]() mutable {
            return base.next() + checked_index(positions[index++], size) * axis_stride;
          }};
}

std::optional<Dims> addressed_shape(Inference& op, int64_t batch_rank) {
  const Type& data = op.input(0);
  const Type& indices = op.input(1);
  constexpr std::string_view message = "indices of shape {} do not fit data of shape {} with {} batch axes";
  op.require(batch_rank >= 0 && batch_rank < std::min(data.rank(), indices.rank()), message, indices.shape, data.shape,
             batch_rank);
  const Dim coordinates = indices.dim(-1);
  if (!coordinates.is_constant()) return std::nullopt;
  op.require(coordinates.value() <= data.rank() - batch_rank, message, indices.shape, data.shape, batch_rank);
  Dims shape(indices.shape.begin(), indices.shape.end() - 1);
  for (int64_t axis = 0; axis < batch_rank; ++axis) {
    shape[axis] = op.require_equal(shape[axis], data.dim(axis), message, indices.shape, data.shape, batch_rank);
  }
  shape.append(std::span(data.shape).subspan(batch_rank + coordinates.value()));
  return shape;
}

AddressedRuns address_tuples(const TensorView& data, const TensorView& indices, int64_t batch_rank) {
  const int64_t width = indices.dim(-1);
  const int64_t tuples_per_batch = indices.size(batch_rank, indices.rank() - 1);
  const int64_t length = data.size(batch_rank + width, data.rank());
  return {.count = indices.size(0, indices.rank() - 1),
          .length = length,
          .next = [=, coordinates = Elements<int64_t>(indices), tuple = int64_t{0}]() mutable {
            int64_t run = tuple / tuples_per_batch;
            for (int64_t axis = 0; axis < width; ++axis) {
              const int64_t size = data.dim(batch_rank + axis);
              run = run * size + checked_index(coordinates[tuple * width + axis], size);
            }
            ++tuple;
            return run * length;
          }};
}

void check_scatter(Inference& op, const Dims& addressed) {
  require_choice(op, "reduction", {"none", "add", "mul", "max", "min", "mean"});
  const std::string& reduction = op.attributes().text("reduction");
  DTypeSet allowed = dtypes::numbers;
  if (reduction != "mean") allowed = allowed | DType::boolean;
  if (reduction == "add" || reduction == "mul") allowed = allowed | DType::complex64 | DType::complex128;
  op.require(reduction == "none" || allowed.contains(op.input(0).dtype), "the reduction {} is not defined for {}",
             reduction, op.input(0).dtype);
  const Dims& updates = op.input(2).shape;
  constexpr std::string_view message = "updates must have the shape {}, but have {}";
  op.require(updates.size() == addressed.size(), message, addressed, updates);
  for (size_t axis = 0; axis < updates.size(); ++axis) {
    op.require_equal(updates[axis], addressed[axis], message, addressed, updates);
  }
  same_shape_as_input(op);
}

}  // namespace treadle
