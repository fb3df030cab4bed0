// Operators whose attributes later became inputs.
#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

// An empty list of axes or sizes meant the same as none.
void move_list(SourceNode& node, std::string_view name, size_t position) {
  const std::optional<Integers> values = node.take_integers(name);
  if (values && !values->empty()) node.set_input(position, node.builder.integers(*values));
}

void move_required_list(SourceNode& node, std::string_view name, size_t position) {
  if (const auto values = node.take_integers(name)) node.set_input(position, node.builder.integers(*values));
}

void move_real(SourceNode& node, std::string_view name, size_t position) {
  if (!node.attributes.has(name)) return;
  node.set_input(position, node.builder.scalar_like(node.take_real(name, 0), node.required_input(0)));
}

Values move_axes(SourceNode& node) {
  move_list(node, "axes", 1);
  return node.emit();
}

Values adapt_unsqueeze(SourceNode& node) {
  move_required_list(node, "axes", 1);
  return node.emit();
}

Values adapt_reshape(SourceNode& node) {
  move_required_list(node, "shape", 1);
  return node.emit();
}

Values adapt_clip(SourceNode& node) {
  move_real(node, "min", 1);
  move_real(node, "max", 2);
  return node.emit();
}

Values adapt_pad(SourceNode& node) {
  move_required_list(node, "pads", 1);
  move_real(node, "value", 2);
  return node.emit();
}

Values adapt_slice(SourceNode& node) {
  move_required_list(node, "starts", 1);
  move_required_list(node, "ends", 2);
  move_list(node, "axes", 3);
  return node.emit();
}

Values adapt_split(SourceNode& node) {
  move_list(node, "split", 1);
  if (node.input(1) == nullptr) node.set_default({"num_outputs", node.output_count});
  return node.emit();
}

Values adapt_top_k(SourceNode& node) {
  node.set_input(1, node.builder.integers({node.attributes.integer("k")}));
  node.attributes.erase("k");
  return node.emit();
}

Values adapt_dft(SourceNode& node) {
  node.set_input(2, node.builder.integer(node.take_integer("axis", 1)));
  return node.emit();
}

// These forms have no training mode, so the ratio has no effect. Before opset 10 the mask has the data's type.
Values adapt_dropout(SourceNode& node) {
  node.attributes.erase("ratio");
  node.attributes.erase("is_test");
  Values outputs = node.emit();
  if (node.opset < 10 && outputs.size() > 1) outputs[1] = node.builder.add("CastLike", {outputs[1], outputs[0]});
  return outputs;
}

}  // namespace

void add_moved_attribute_adapters(AdapterTable& table) {
  for (const char* op : {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
                         "ReduceMin", "ReduceProd", "ReduceSumSquare"}) {
    table.push_back({op, move_axes, 18});
  }
  table.push_back({"ReduceSum", move_axes, 13});
  table.push_back({"Squeeze", move_axes, 13});
  table.push_back({"Unsqueeze", adapt_unsqueeze, 13});
  table.push_back({"Reshape", adapt_reshape, 5});
  table.push_back({"Clip", adapt_clip, 11});
  table.push_back({"Pad", adapt_pad, 11});
  table.push_back({"Slice", adapt_slice, 10});
  table.push_back({"Split", adapt_split, 18});
  table.push_back({"TopK", adapt_top_k, 10});
  table.push_back({"DFT", adapt_dft, 20});
  table.push_back({"Dropout", adapt_dropout, 12});
}

}  // namespace treadle::onnx
