#include "onnx/wire/attribute_reader.h"

#include <array>
#include <cstring>

#include "base/fail.h"
#include "onnx/wire/declared_type.h"
#include "onnx/wire/fields.h"

namespace treadle::onnx {
namespace {

// The fields of AttributeProto that can hold the value.
enum ValueField : uint8_t {
  no_field = 0,
  real_field = 2,
  integer_field = 3,
  text_field = 4,
  tensor_field = 5,
  reals_field = 7,
  integers_field = 8,
  texts_field = 9,
  type_field = 14,
  sparse_field = 22,
};

// By AttributeProto's `type`. No operator takes a list of tensors, graphs or types.
constexpr std::array field_of_type = {no_field, real_field,   integer_field,  text_field,  tensor_field,
                                      no_field, reals_field,  integers_field, texts_field, no_field,
                                      no_field, sparse_field, no_field,       type_field};

void append_reals(std::string_view bytes, Reals& reals) {
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(float)) {
    std::memcpy(&reals.emplace_back(), bytes.data() + offset, sizeof(float));
  }
}

}  // namespace

std::variant<Attribute, ValueInfo> read_attribute_value(std::string_view name, std::string_view message,
                                                        TensorReader& tensors) {
  float real = 0;
  int64_t integer = 0;
  std::string_view bytes;
  Reals reals;
  Integers integers;
  Texts texts;
  uint64_t type = 0;
  uint32_t last_filled = no_field;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case real_field: real = field.real(); break;
      case integer_field: integer = field.integer(); break;
      case text_field:
      case tensor_field:
      case type_field:
      case sparse_field: bytes = field.bytes(); break;
      case reals_field: append_reals(field.fixed_elements(sizeof(float)), reals); break;
      case integers_field: field.append_integers(integers); break;
      case texts_field: texts.emplace_back(field.bytes()); break;
      case 20: type = field.integer(); continue;
      default: continue;
    }
    last_filled = field.number();
  }

  // A zero or an empty list may have only its type, and the oldest files have no types.
  switch (type == 0 ? last_filled : uint32_t{type < field_of_type.size() ? field_of_type[type] : no_field}) {
    case real_field: return Attribute(name, real);
    case integer_field: return Attribute(name, integer);
    case text_field: return Attribute(name, bytes);
    case tensor_field: return Attribute(name, tensors.read(bytes, false));
    case sparse_field: return Attribute(name, tensors.read(bytes, true));
    case reals_field: return Attribute(name, std::move(reals));
    case integers_field: return Attribute(name, std::move(integers));
    case texts_field: return Attribute(name, std::move(texts));
    case type_field: return read_declared_type(name, bytes);
    default: fail<ModelError>("the attribute {} has no value, or one of a kind that no operator takes", quote(name));
  }
}

}  // namespace treadle::onnx
