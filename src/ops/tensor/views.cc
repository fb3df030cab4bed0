// Operators that give the same bytes another shape.
#include "ops/definition.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/symbolic_elements.h"

namespace treadle {
namespace {

void set_view(Inference& op, Dims shape) {
  op.set_output(0, std::move(shape));
  const std::optional<Dims>& elements = op.input(0).elements;
  if (elements && followed_shape(op)) op.set_elements(0, *elements);
}

void infer_identity(Inference& op) {
  const Type& input = op.input(0);
  op.set_output(0, input);
  if (input.elements && followed_shape(op)) op.set_elements(0, *input.elements);
}

// What the entry `wanted` of a target shape means, where 0 stands for the input's size on that axis.
Dim resolve_zero(Inference& op, Dim wanted, int64_t axis) {
  const Type& input = op.input(0);
  if (surely_differ(wanted, 0)) return wanted;
  if (!input.has_rank) return op.unknown_dim();
  if (axis >= input.rank()) {
    op.require(wanted != 0, "the target shape copies axis {}, which the input {} lacks", axis, input.shape);
    return wanted;
  }
  if (wanted == 0) return input.dim(axis);
  // A computed size that is 0 only for an empty input is meant as a size.
  if (wanted == input.dim(axis) || surely_multiple(input.size(), wanted)) return wanted;
  return select(is_equal(wanted, 0), input.dim(axis), wanted);
}

// Removes the symbolic dimensions, and returns their product.
Dim take_symbolic(Dims& dims) {
  Dim taken = 1;
  for (Dim& dim : dims) {
    if (!dim.is_constant()) taken = taken * std::exchange(dim, 1);
  }
  return taken;
}

// The size that -1 stands for. Cancelling what both sides share keeps it simple, and gives it a meaning for an empty
// batch.
Dim remaining_size(Dims input, Dims others) {
  for (Dim& other : others) {
    Dim* same = std::find(input.begin(), input.end(), other);
    if (same != input.end()) *same = other = 1;
  }
  const Dim dividend = take_symbolic(input);
  const Dim divisor = take_symbolic(others);
  if (dividend == divisor) return floor_div(product(input), product(others));
  return floor_div(dividend * product(input), divisor * product(others));
}

// Whether it is the size of one axis, or of some neighbouring ones together. It is then not negative, whatever its
// range.
bool joins_axes(Dim size, std::span<const Dim> shape) {
  for (size_t first = 0; first < shape.size(); ++first) {
    Dim joined = 1;
    for (const Dim next : shape.subspan(first)) {
      joined = joined * next;
      if (joined == size) return true;
    }
  }
  return false;
}

void infer_reshape(Inference& op) {
  if (!op.input(1).has_rank) return;
  const std::optional<Dims> wanted = dim_list(op, 1);
  if (!wanted) return set_rank_only(op, list_length(op, 1));
  op.require(wanted->size() <= max_rank, "the output would have the rank {}", wanted->size());
  const Type& input = op.input(0);
  Dims shape = *wanted;
  Dim* remainder = nullptr;
  bool is_open = !input.has_rank;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& size = shape[axis];
    if (size == -1) {
      op.require(remainder == nullptr, "the target shape {} has more than one -1", *wanted);
      remainder = &size;
      size = 1;
    } else if (size.range().min < 0 && !joins_axes(size, input.shape)) {
      op.require(!size.is_constant(), "the target shape {} has a negative size", *wanted);
      size = op.unknown_dim();
      is_open = true;
    } else if (!op.attributes().flag("allowzero")) {
      size = resolve_zero(op, size, axis);
    }
  }
  if (remainder != nullptr) *remainder = is_open ? op.unknown_dim() : remaining_size(input.shape, shape);
  if (is_open) return op.set_output(0, std::move(shape));
  op.require_equal(input.size(), product(shape), "cannot reshape {} to {}", input.shape, *wanted);
  set_view(op, std::move(shape));
}

void infer_flatten(Inference& op) {
  const Type& input = op.input(0);
  const int64_t given = op.attributes().integer("axis");
  const int64_t axis = given == input.rank() ? given : op.axis(given, input.rank());
  const std::span<const Dim> dims = input.shape;
  set_view(op, {product(dims.first(axis)), product(dims.subspan(axis))});
}

void infer_squeeze(Inference& op) {
  const Type& input = op.input(0);
  const std::optional<Shape> axes = integer_list(op, 1);
  if (!axes) {
    // Only a list of one axis gives the rank: an empty one squeezes all axes, and a longer one may repeat an axis.
    if (list_length(op, 1) == 1) set_rank_only(op, input.rank() - 1);
    return;
  }
  AxisSet removed;
  for (const int64_t axis : *axes) removed.set(op.axis(axis, input.rank()));
  Dims shape;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    const Dim size = input.dim(axis);
    if (removed[axis]) {
      op.require_equal(size, 1, "cannot squeeze axis {} of {}: its size is not 1", axis, input.shape);
    } else if (!axes->empty() || surely_differ(size, 1)) {
      shape.push_back(size);
    } else if (size != 1) {
      return;
    }
  }
  set_view(op, std::move(shape));
}

void infer_unsqueeze(Inference& op) {
  const Type& input = op.input(0);
  const std::optional<Shape> axes = integer_list(op, 1);
  if (!axes) return set_rank_only(op, input.rank() + list_length(op, 1));
  const int64_t rank = input.rank() + std::ssize(*axes);
  op.require(rank <= max_rank, "the output would have the rank {}", rank);
  const AxisSet added = axis_set(distinct_axes(op, *axes, rank), rank);
  Dims shape;
  for (int64_t axis = 0, kept = 0; axis < rank; ++axis) shape.push_back(added[axis] ? 1 : input.dim(kept++));
  set_view(op, std::move(shape));
}

OpDefinition view(const char* name, void (*rule)(Inference&), DTypeSet types = dtypes::tensors) {
  return {.name = name,
          .inputs = {required("data", types, 'T')},
          .outputs = {required("output", types, 'T')},
          .infer = rule,
          .is_view = true};
}

}  // namespace

void add_views(Registry& registry) {
  registry.add_operator(view("Identity", infer_identity, dtypes::anything));

  OpDefinition reshape = view("Reshape", infer_reshape);
  reshape.inputs.push_back(required("shape", DType::int64).value_dependent());
  reshape.attributes = {{"allowzero", 0}};
  reshape.accepts_unknown_rank = true;
  registry.add_operator(std::move(reshape));

  OpDefinition flatten = view("Flatten", infer_flatten);
  flatten.attributes = {{"axis", 1}};
  registry.add_operator(std::move(flatten));

  OpDefinition squeeze = view("Squeeze", infer_squeeze);
  squeeze.inputs.push_back(optional("axes", DType::int64).value_dependent());
  registry.add_operator(std::move(squeeze));

  OpDefinition unsqueeze = view("Unsqueeze", infer_unsqueeze);
  unsqueeze.inputs.push_back(required("axes", DType::int64).value_dependent());
  registry.add_operator(std::move(unsqueeze));
}

}  // namespace treadle
