#include "attributes.h"

#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "treadle/error.h"

namespace treadle::python {
namespace {

template <class T>
bool try_attribute(const std::string& name, nb::handle value, std::optional<Attribute>& attribute) {
  T data{};
  if (nb::try_cast(value, data)) attribute.emplace(name, std::move(data));
  return attribute.has_value();
}

bool try_kind(AttributeKind kind, const std::string& name, nb::handle value, std::optional<Attribute>& attribute) {
  const bool is_list = nb::isinstance<nb::list>(value);
  const bool is_array = nb::hasattr(value, "dtype");
  switch (kind) {
    case AttributeKind::integer: return !is_array && try_attribute<int64_t>(name, value, attribute);
    case AttributeKind::real: return !is_array && try_attribute<double>(name, value, attribute);
    case AttributeKind::text: return try_attribute<std::string>(name, value, attribute);
    case AttributeKind::integers: return is_list && try_attribute<Integers>(name, value, attribute);
    case AttributeKind::reals: return is_list && try_attribute<Reals>(name, value, attribute);
    case AttributeKind::texts: return is_list && try_attribute<Texts>(name, value, attribute);
    default:
      if (is_array) attribute.emplace(name, copy_to_tensor(value));
      return is_array;
  }
}

}  // namespace

Attribute to_attribute(const std::string& name, nb::handle value, const OpDefinition& definition) {
  std::optional<Attribute> attribute;
  for (const AttributeSlot& slot : definition.attributes) {
    if (slot.fallback.name == name && try_kind(slot.fallback.kind(), name, value, attribute)) return *attribute;
  }
  // Compiling refuses a declared attribute of another kind, and says which it should have.
  for (int kind = 0; kind <= static_cast<int>(AttributeKind::tensor); ++kind) {
    if (try_kind(static_cast<AttributeKind>(kind), name, value, attribute)) return *attribute;
  }
  throw ModelError("attribute \"" + name + "\" of " + definition.name + " cannot be " + nb::repr(value).c_str());
}

nb::dict to_dict(const Attributes& attributes) {
  nb::dict values;
  for (const Attribute& attribute : attributes) {
    values[to_str(attribute.name)] = std::visit(
        []<class T>(const T& data) {
          if constexpr (std::is_same_v<T, Tensor>) {
            return to_array(data.clone());
          } else {
            return nb::cast(data);
          }
        },
        attribute.data);
  }
  return values;
}

}  // namespace treadle::python
