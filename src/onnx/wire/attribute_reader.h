// Decodes the value of an attribute that is not a graph.
#pragma once

#include <string_view>
#include <variant>

#include "onnx/wire/tensor_reader.h"
#include "treadle/extend/attributes.h"
#include "treadle/value_info.h"

namespace treadle::onnx {

// Reads an AttributeProto, under the name `name`. A type attribute gives a `ValueInfo`.
std::variant<Attribute, ValueInfo> read_attribute_value(std::string_view name, std::string_view message,
                                                        TensorReader& tensors);

}  // namespace treadle::onnx
