#include "graph/signature.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace treadle {
namespace {

void check_count(const std::vector<Slot>& slots, const Values& values, std::string_view role) {
  const bool is_open = !slots.empty() && slots.back().arity == Slot::Arity::variadic;
  if (!is_open && values.size() > slots.size()) {
    fail<ModelError>("has {} {}s, but takes at most {}", values.size(), role, slots.size());
  }
  for (size_t index = 0; index < std::max(slots.size(), values.size()); ++index) {
    const Slot& slot = slots[std::min(index, slots.size() - 1)];
    const bool is_listed = index < values.size();
    const bool is_needed = slot.arity == Slot::Arity::required || (slot.arity == Slot::Arity::variadic && is_listed);
    if (is_needed && (!is_listed || values[index] == nullptr)) {
      fail<ModelError>("lacks {} {} ({})", role, index, slot.name);
    }
  }
}

// The position of the first input of a group that is present, or the number of inputs.
size_t first_of_group(const Node& node, char group) {
  size_t index = 0;
  while (index < node.inputs().size() &&
         (node.input(index) == nullptr || node.definition().input_slot(index).group != group)) {
    ++index;
  }
  return index;
}

void check_input_dtypes(const Node& node) {
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    if (node.input(index) == nullptr) continue;
    const Slot& slot = node.definition().input_slot(index);
    const DType dtype = node.input(index)->type.dtype;
    if (!slot.dtypes.contains(dtype)) {
      fail<ModelError>("input {} ({}) is {}, but must be one of: {}", index, slot.name, name_of(dtype),
                       to_string(slot.dtypes));
    }
    if (slot.is_value_dependent && !node.input(index)->format.is_plain()) {
      fail<ModelError>("input {} ({}) decides shapes, so it must be stored plain", index, slot.name);
    }
    const size_t first = slot.group != 0 ? first_of_group(node, slot.group) : index;
    if (const DType expected = node.input(first)->type.dtype; expected != dtype) {
      fail<ModelError>("inputs {} and {} must have the same element type, but are {} and {}; add a Cast", first, index,
                       name_of(expected), name_of(dtype));
    }
  }
}

void check_attributes(Node& node) {
  constexpr std::array<std::string_view, 7> kinds = {
      "an integer", "a float", "a string", "a list of integers", "a list of floats", "a list of strings", "a tensor"};
  const std::vector<AttributeSlot>& slots = node.definition().attributes;
  size_t declared = 0;
  for (const AttributeSlot& slot : slots) {
    const std::string& name = slot.fallback.name;
    const Attribute* given = node.attributes.find(name);
    if (given == nullptr && slot.is_required) fail<ModelError>("lacks the attribute {}", quote(name));
    if (given != nullptr && given->kind() != slot.fallback.kind()) {
      fail<ModelError>("the attribute {} is {}, but must be {}", quote(name), kinds[static_cast<size_t>(given->kind())],
                       kinds[static_cast<size_t>(slot.fallback.kind())]);
    }
    if (given != nullptr || slot.has_default) ++declared;
    if (given == nullptr && slot.has_default) node.attributes.set(slot.fallback);
  }
  if (declared == node.attributes.size() || node.definition().has_open_attributes) return;
  Texts known;
  for (const AttributeSlot& slot : slots) known.push_back(slot.fallback.name);
  for (const Attribute& attribute : node.attributes) {
    if (std::find(known.begin(), known.end(), attribute.name) == known.end()) {
      fail<ModelError>("has the unknown attribute {}; known are: {}", quote(attribute.name), quote_all(known));
    }
  }
}

}  // namespace

void check_signature(Node& node) {
  check_count(node.definition().inputs, node.inputs(), "input");
  check_count(node.definition().outputs, node.outputs(), "output");
  check_input_dtypes(node);
  check_attributes(node);
}

DType signature_dtype(const Node& node, size_t output) {
  const Slot& slot = node.definition().output_slot(output);
  const Value* model = slot.group != 0 ? node.input(first_of_group(node, slot.group)) : nullptr;
  return model != nullptr ? model->type.dtype : slot.dtypes.only();
}

}  // namespace treadle
