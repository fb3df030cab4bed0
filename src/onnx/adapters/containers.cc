// The operators on sequences and optionals whose attributes are types or graphs.
#include "base/fail.h"
#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

Values adapt_optional(SourceNode& node) {
  if (const auto type = node.types.extract("type"); type && node.input(0) == nullptr) {
    const ValueKind kind = type.mapped().kind;
    node.attributes.set({"dtype", type.mapped().dtype});
    node.attributes.set({"holds_sequence", kind == ValueKind::sequence || kind == ValueKind::optional_sequence});
  }
  return node.emit();
}

// A loop that appends each result of the body to a sequence.
Values adapt_sequence_map(SourceNode& node) {
  const SourceGraph mapped = node.take_graph("body");
  Values empty;
  for (const ValueInfo& output : mapped.outputs) {
    if (output.dtype == DType::undefined) {
      fail<ModelError>("the output {} of its body needs a declared element type", quote(output.name));
    }
    empty.push_back(node.builder.add("SequenceEmpty", {}, {{"dtype", output.dtype}}));
  }
  Value* length = node.builder.add("SequenceLength", {node.required_input(0)});
  return node.builder.add_loop(length, nullptr, empty, [&](Builder& builder, const Values& parameters) {
    Values items;
    for (Value* input : node.inputs) items.push_back(builder.add("SequenceMapItem", {input, parameters[0]}));
    Values results = {parameters[1]};
    for (Value* item : mapped.body(builder, items)) {
      results.push_back(builder.add("SequenceInsert", {parameters[results.size() + 1], item}));
    }
    return results;
  });
}

}  // namespace

void add_container_adapters(AdapterTable& table) {
  table.push_back({"Optional", adapt_optional});
  table.push_back({"SequenceMap", adapt_sequence_map});
}

}  // namespace treadle::onnx
