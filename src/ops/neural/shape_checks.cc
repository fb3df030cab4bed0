#include "ops/neural/shape_checks.h"

#include "treadle/extend/graph.h"

namespace treadle {
namespace {

const std::string& slot_name(const Inference& op, size_t input) {
  return op.node().definition().input_slot(input).name;
}

}  // namespace

bool all_ranks_known(const Inference& op) {
  for (size_t input = 0; input < op.input_count(); ++input) {
    if (op.has_input(input) && !op.input(input).has_rank) return false;
  }
  return true;
}

const Dims& require_rank(const Inference& op, size_t input, int64_t rank) {
  const Type& type = op.input(input);
  op.require(type.rank() == rank, "{} has the shape {}, but needs {} axes", slot_name(op, input), type.shape, rank);
  return type.shape;
}

const Dims& require_rank_at_least(const Inference& op, size_t input, int64_t rank) {
  const Type& type = op.input(input);
  op.require(type.rank() >= rank, "{} has the shape {}, but needs {} axes or more", slot_name(op, input), type.shape,
             rank);
  return type.shape;
}

void require_shape(Inference& op, size_t input, const Dims& shape) {
  if (!op.has_input(input)) return;
  constexpr std::string_view message = "{} has the shape {}, but needs {}";
  const Dims& actual = op.input(input).shape;
  op.require(actual.size() == shape.size(), message, slot_name(op, input), actual, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    op.require_equal(actual[axis], shape[axis], message, slot_name(op, input), actual, shape);
  }
}

void require_size(Inference& op, size_t input, Dim size) {
  if (!op.has_input(input)) return;
  const Type& type = op.input(input);
  op.require_equal(type.size(), size, "{} has the shape {}, but its size must be {}", slot_name(op, input), type.shape,
                   size);
}

Dims listed_dims(Inference& op, size_t input, int64_t count) {
  require_shape(op, input, {count});
  const std::optional<Dims> elements = op.elements(input);
  return elements ? *elements : op.unknown_dims(count);
}

int64_t require_positive(const Inference& op, std::string_view attribute) {
  const int64_t value = op.attributes().integer(attribute);
  op.require(value >= 1, "{} is {}, but must be positive", attribute, value);
  return value;
}

int64_t require_extent(const Inference& op, std::string_view attribute) {
  const int64_t value = require_positive(op, attribute);
  op.require(value <= INT32_MAX, "{} is {}, but must be below 2^31", attribute, value);
  return value;
}

}  // namespace treadle
