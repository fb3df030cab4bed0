#include "treadle/extend/operator.h"

#include <algorithm>

namespace treadle {
namespace {

Attribute empty_attribute(std::string_view name, AttributeKind kind) {
  switch (kind) {
    case AttributeKind::integer: return {name, 0};
    case AttributeKind::real: return {name, 0.0};
    case AttributeKind::text: return {name, ""};
    case AttributeKind::integers: return {name, Integers()};
    case AttributeKind::reals: return {name, Reals()};
    case AttributeKind::texts: return {name, Texts()};
    default: return {name, Tensor()};
  }
}

}  // namespace

Slot Slot::value_dependent() const {
  Slot slot = *this;
  slot.is_value_dependent = true;
  return slot;
}

Slot required(std::string_view name, DTypeSet dtypes, char group) {
  return {std::string(name), Slot::Arity::required, dtypes, group};
}

Slot optional(std::string_view name, DTypeSet dtypes, char group) {
  return {std::string(name), Slot::Arity::optional, dtypes, group};
}

Slot variadic(std::string_view name, DTypeSet dtypes, char group) {
  return {std::string(name), Slot::Arity::variadic, dtypes, group};
}

AttributeSlot optional_attribute(std::string_view name, AttributeKind kind) {
  AttributeSlot slot(name, 0);
  slot.fallback = empty_attribute(name, kind);
  slot.has_default = false;
  return slot;
}

AttributeSlot required_attribute(std::string_view name, AttributeKind kind) {
  AttributeSlot slot = optional_attribute(name, kind);
  slot.is_required = true;
  return slot;
}

const Slot& OpDefinition::input_slot(size_t position) const { return inputs.at(std::min(position, inputs.size() - 1)); }

const Slot& OpDefinition::output_slot(size_t position) const {
  return outputs.at(std::min(position, outputs.size() - 1));
}

ShapeClass OpDefinition::unknown_shape_class() const {
  const bool reads_values =
      std::any_of(inputs.begin(), inputs.end(), [](const Slot& slot) { return slot.is_value_dependent; });
  return std::max(shape_class, reads_values ? ShapeClass::from_values : ShapeClass::from_shapes);
}

}  // namespace treadle
