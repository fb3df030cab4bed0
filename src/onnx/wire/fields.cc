#include "onnx/wire/fields.h"

#include <cstring>

namespace treadle::onnx {
namespace {

using WireType = protozero::pbf_wire_type;

void require_intact(bool condition) {
  if (!condition) throw DamagedMessage(false);
}

}  // namespace

bool Fields::next() try {
  if (!reader_.next()) return false;
  number_ = reader_.tag();
  type_ = reader_.wire_type();
  if (type_ == WireType::varint) {
    integer_ = reader_.get_uint64();
  } else if (type_ == WireType::length_delimited) {
    const protozero::data_view view = reader_.get_view();
    bytes_ = {view.data(), view.size()};
  } else {
    const protozero::data_view rest = reader_.data();
    reader_.skip();
    bytes_ = {rest.data(), rest.size() - reader_.length()};
  }
  return true;
} catch (const protozero::end_of_buffer_exception&) {
  throw DamagedMessage(true);
} catch (const protozero::exception&) {
  throw DamagedMessage(false);
}

int64_t Fields::integer() const {
  require_intact(type_ == WireType::varint);
  return static_cast<int64_t>(integer_);
}

float Fields::real() const {
  require_intact(type_ == WireType::fixed32);
  float value = 0;
  std::memcpy(&value, bytes_.data(), sizeof(value));
  return value;
}

std::string_view Fields::bytes() const {
  require_intact(type_ == WireType::length_delimited);
  return bytes_;
}

void Fields::append_integers(std::vector<int64_t>& values) const try {
  if (type_ == WireType::varint) return values.push_back(integer());
  const char* next = bytes().data();
  const char* end = next + bytes_.size();
  while (next != end) values.push_back(static_cast<int64_t>(protozero::decode_varint(&next, end)));
} catch (const protozero::exception&) {
  throw DamagedMessage(false);
}

std::string_view Fields::fixed_elements(size_t element_size) const {
  require_intact(type_ != WireType::varint && bytes_.size() % element_size == 0);
  return bytes_;
}

std::pair<std::string_view, std::string_view> read_entry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) entry.first = field.bytes();
    if (field.number() == 2) entry.second = field.bytes();
  }
  return entry;
}

}  // namespace treadle::onnx
