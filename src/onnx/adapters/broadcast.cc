// Before opset 7, a second operand was lined up with a stated axis of the first, not with its last axes.
#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

// Gives the second input trailing axes of size 1, so that its first axis meets `axis` of the first input.
void align_second_input(SourceNode& node, int64_t axis) {
  Builder& builder = node.builder;
  Value* own = builder.add("Shape", {node.required_input(1)});
  Value* met = builder.add("Shape", {node.required_input(0)}, {{"start", axis}});
  Value* rest = builder.add("Slice", {met, builder.add("Shape", {own}), builder.integers({max_rank})});
  Value* ones = builder.add("Expand", {builder.integer(1), builder.add("Shape", {rest})});
  Value* shape = builder.add("Concat", {own, ones}, {{"axis", 0}});
  node.inputs[1] = builder.add("Reshape", {node.inputs[1], shape}, {{"allowzero", 1}});
}

Values adapt_stated_broadcast(SourceNode& node) {
  if (node.take_integer("broadcast", 0) != 0 && node.attributes.has("axis")) {
    align_second_input(node, node.attributes.integer("axis"));
  }
  node.attributes.erase("axis");
  return node.emit();
}

Values adapt_channel_slopes(SourceNode& node) {
  align_second_input(node, 1);
  return node.emit();
}

}  // namespace

void add_broadcast_adapters(AdapterTable& table) {
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less", "Gemm"}) {
    table.push_back({op, adapt_stated_broadcast, 7});
  }
  table.push_back({"PRelu", adapt_channel_slopes, 7});
}

}  // namespace treadle::onnx
