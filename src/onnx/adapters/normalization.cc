// The older forms of softmax and of the normalisations.
#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

// Before opset 13, all axes from `axis` on count as one. Where that is the last, both reshapes change nothing and are
// optimised away.
Values adapt_flattening_softmax(SourceNode& node) {
  const int64_t axis = node.take_integer("axis", 1);
  if (axis == -1) return node.emit();
  Builder& builder = node.builder;
  Value* x = node.required_input(0);
  Value* row = builder.size_of_axis(builder.add("Flatten", {x}, {{"axis", axis}}), 1);
  Value* rows = builder.add("Concat", {builder.add("Shape", {x}, {{"end", axis}}), row}, {{"axis", 0}});
  Value* y = builder.add(node.op, {builder.add("Reshape", {x, rows}, {{"allowzero", 1}})}, node.attributes);
  return {builder.add("Reshape", {y, builder.add("Shape", {x})}, {{"allowzero", 1}})};
}

// With `spatial` off, each element of a sample has statistics of its own, as if each were a channel.
Values normalize_each_element(SourceNode& node) {
  Builder& builder = node.builder;
  Value* x = node.required_input(0);
  node.inputs[0] = builder.add("Flatten", {x});
  for (size_t index = 1; index < node.inputs.size(); ++index) {
    node.inputs[index] = builder.add("Reshape", {node.required_input(index), builder.integers({-1})});
  }
  return {builder.add("Reshape", {node.emit().front(), builder.add("Shape", {x})}, {{"allowzero", 1}})};
}

// Before opset 14, asking for the statistics is what selects training.
Values adapt_batch_normalization(SourceNode& node) {
  const bool is_training = node.take_integer("is_test", 0) == 0 && node.output_count > 1;
  node.attributes.set({"training_mode", is_training});
  node.output_count = is_training ? 3 : 1;
  return node.take_integer("spatial", 1) != 0 ? node.emit() : normalize_each_element(node);
}

// Before opset 21, scale and bias have one element for each group, not each channel.
Values adapt_group_normalization(SourceNode& node) {
  Builder& builder = node.builder;
  Value* channels = builder.size_of_axis(node.required_input(0), 1);
  for (const size_t index : {1, 2}) {
    Value* groups = builder.size_of_axis(node.required_input(index), 0);
    Value* column = builder.add("Unsqueeze", {node.inputs[index], builder.integers({1})});
    Value* repeated = builder.add("Expand", {column, builder.add("Div", {channels, groups})});
    node.inputs[index] = builder.add("Reshape", {repeated, builder.integers({-1})});
  }
  return node.emit();
}

// ONNX Runtime's name for it, from before the standard had one. Its second output serves training only.
Values adapt_simplified_layer_normalization(SourceNode& node) {
  node.output_count = 1;
  return node.emit_as("RMSNormalization");
}

}  // namespace

void add_normalization_adapters(AdapterTable& table) {
  for (const char* op : {"Softmax", "LogSoftmax", "Hardmax"}) table.push_back({op, adapt_flattening_softmax, 13});
  table.push_back({"BatchNormalization", adapt_batch_normalization, 14});
  table.push_back({"GroupNormalization", adapt_group_normalization, 21});
  table.push_back({"SimplifiedLayerNormalization", adapt_simplified_layer_normalization});
}

}  // namespace treadle::onnx
