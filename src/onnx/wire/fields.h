// Walking the fields of a protobuf message.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <utility>
#include <vector>

#include "treadle/error.h"

namespace treadle::onnx {

// Bytes that are not a protobuf message.
struct DamagedMessage : ModelError {
  explicit DamagedMessage(bool cut) : ModelError("the file is damaged: a part of it cannot be decoded"), is_cut(cut) {}

  // A field reaches past the end.
  bool is_cut;
};

// One field at a time. The getters throw `DamagedMessage` if it has another wire type.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  // Moves to the next field, if there is one.
  bool next();
  uint32_t number() const { return number_; }
  bool has_bytes() const { return type_ == protozero::pbf_wire_type::length_delimited; }
  // The fields that follow this one.
  std::string_view rest() const { return {reader_.data().data(), reader_.length()}; }

  int64_t integer() const;
  float real() const;
  // A string, or a message.
  std::string_view bytes() const;
  // The elements of a repeated field that this field holds, whether it is packed or not.
  void append_integers(std::vector<int64_t>& values) const;
  std::string_view fixed_elements(size_t element_size) const;

 private:
  protozero::pbf_reader reader_;
  uint32_t number_ = 0;
  protozero::pbf_wire_type type_ = protozero::pbf_wire_type::unknown;
  uint64_t integer_ = 0;
  std::string_view bytes_;
};

// A StringStringEntryProto.
std::pair<std::string_view, std::string_view> read_entry(std::string_view message);

}  // namespace treadle::onnx
