#include "onnx/adapters/adapter.h"

#include <algorithm>

#include "base/fail.h"

namespace treadle::onnx {

Value* SourceNode::required_input(size_t index) const {
  if (input(index) == nullptr) fail<ModelError>("input {} is required, and the node lacks it", index);
  return inputs[index];
}

void SourceNode::set_input(size_t index, Value* value) {
  inputs.resize(std::max(inputs.size(), index + 1));
  inputs[index] = value;
}

int64_t SourceNode::take_integer(std::string_view name, int64_t fallback) {
  const int64_t value = attributes.has(name) ? attributes.integer(name) : fallback;
  attributes.erase(name);
  return value;
}

float SourceNode::take_real(std::string_view name, float fallback) {
  const float value = attributes.has(name) ? attributes.real(name) : fallback;
  attributes.erase(name);
  return value;
}

std::string SourceNode::take_text(std::string_view name, std::string_view fallback) {
  std::string value(attributes.has(name) ? attributes.text(name) : fallback);
  attributes.erase(name);
  return value;
}

std::optional<Integers> SourceNode::take_integers(std::string_view name) {
  if (!attributes.has(name)) return std::nullopt;
  Integers values = attributes.integers(name);
  attributes.erase(name);
  return values;
}

SourceGraph SourceNode::take_graph(std::string_view name) {
  const auto found = graphs.find(name);
  if (found == graphs.end()) fail<ModelError>("the graph attribute {} is required, and the node lacks it", quote(name));
  return std::move(graphs.extract(found).mapped());
}

void SourceNode::set_default(Attribute attribute) {
  if (!attributes.has(attribute.name)) attributes.set(std::move(attribute));
}

Values SourceNode::emit_as(std::string_view other_op) {
  if (!graphs.empty()) fail<ModelError>("the operator takes no graph attribute {}", quote(graphs.begin()->first));
  if (!types.empty()) fail<ModelError>("the operator takes no type attribute {}", quote(types.begin()->first));
  // Unlike a constant, an attribute is read in place, so it must be aligned.
  std::vector<Attribute> aligned;
  for (const Attribute& attribute : attributes) {
    if (const Tensor* tensor = std::get_if<Tensor>(&attribute.data))
      aligned.emplace_back(attribute.name, tensor->clone());
  }
  for (Attribute& attribute : aligned) attributes.set(std::move(attribute));
  return builder.add_node(other_op, inputs, std::move(attributes), output_count).outputs();
}

const Adapter* find_adapter(std::string_view op, int64_t opset) {
  static const AdapterTable table = [] {
    AdapterTable adapters;
    add_constant_adapters(adapters);
    add_control_adapters(adapters);
    add_container_adapters(adapters);
    add_moved_attribute_adapters(adapters);
    add_broadcast_adapters(adapters);
    add_normalization_adapters(adapters);
    add_sampling_adapters(adapters);
    add_renaming_adapters(adapters);
    add_experimental_adapters(adapters);
    add_flex_attention_adapter(adapters);
    add_microsoft_adapters(adapters);
    return adapters;
  }();
  for (const Adapter& adapter : table) {
    if (opset < adapter.below_opset && adapter.op == op) return &adapter;
  }
  return nullptr;
}

}  // namespace treadle::onnx
