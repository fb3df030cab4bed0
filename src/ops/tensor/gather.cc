// Operators that read the elements that indices point to.
#include "ops/definition.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/bytes.h"
#include "ops/tensor/index_offsets.h"
#include "ops/tensor/mover.h"
#include "ops/tensor/symbolic_elements.h"

namespace treadle {
namespace {

void gather_symbolic_elements(Inference& op, int64_t axis) {
  const Type& data = op.input(0);
  const Type& indices = op.input(1);
  if (!data.elements || !indices.elements || !followed_shape(op)) return;
  const std::optional<Shape> positions = constant_values(*indices.elements);
  if (!positions) return;
  const Shape shape = shape_of_elements(data);
  const AroundAxis around(TensorView(data.dtype, shape, nullptr), axis);
  Dims elements;
  for (int64_t row = 0; row < around.outer; ++row) {
    for (const int64_t position : *positions) {
      // The kernel reports it.
      if (position < -around.length || position >= around.length) return;
      const int64_t first = (row * around.length + from_front(position, around.length)) * around.inner;
      elements.append(std::span(*data.elements).subspan(first, around.inner));
    }
  }
  op.set_elements(0, std::move(elements));
}

void infer_gather(Inference& op) {
  const Type& data = op.input(0);
  const int64_t axis = op.axis(op.attributes().integer("axis"), data.rank());
  Dims shape(data.shape.begin(), data.shape.begin() + axis);
  shape.append(op.input(1).shape);
  shape.append(std::span(data.shape).subspan(axis + 1));
  op.set_output(0, std::move(shape));
  gather_symbolic_elements(op, axis);
}

void gather_along_axis(Launch& launch) {
  const AroundAxis around(launch.input(0), launch.attributes().integer("axis"));
  const Elements<int64_t> indices(launch.input(1));
  take_positions(
      launch.input(0), around, launch.input(1).size(),
      [&](int64_t index) { return checked_index(indices[index], around.length); }, launch.output(0));
}

void gather_runs(const Launch& launch, AddressedRuns runs) {
  const TensorView data = launch.input(0);
  const TensorView output = launch.output(0);
  for (int64_t run = 0; run < runs.count; ++run) copy_run(data, runs.next(), output, run * runs.length, runs.length);
}

void infer_gather_elements(Inference& op) {
  check_element_indices(op, op.input(1).shape);
  op.set_output(0, op.input(1).shape);
}

void gather_elements(Launch& launch) {
  gather_runs(launch, address_elements(launch.input(0), launch.input(1), launch.attributes().integer("axis")));
}

void infer_gather_tuples(Inference& op) {
  if (std::optional<Dims> shape = addressed_shape(op, op.attributes().integer("batch_dims"))) {
    op.set_output(0, std::move(*shape));
  }
}

void gather_tuples(Launch& launch) {
  gather_runs(launch, address_tuples(launch.input(0), launch.input(1), launch.attributes().integer("batch_dims")));
}

}  // namespace

void add_gathers(Registry& registry) {
  const std::vector<Slot> indices = {required("indices", dtypes::indices)};
  registry.add_operator(mover("Gather", indices, {{"axis", 0}}, infer_gather, gather_along_axis));
  registry.add_operator(mover("GatherElements", indices, {{"axis", 0}}, infer_gather_elements, gather_elements));
  registry.add_operator(mover("GatherND", indices, {{"batch_dims", 0}}, infer_gather_tuples, gather_tuples));
}

}  // namespace treadle
