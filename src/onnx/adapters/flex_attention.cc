// FlexAttention: attention whose scores and probabilities pass through graphs of the model's own, which are inlined.
#include "base/fail.h"
#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

Value* apply_modifier(SourceNode& node, std::string_view name, Value* value) {
  if (!node.graphs.contains(name)) return value;
  const Values results = node.take_graph(name).body(node.builder, {value});
  if (results.size() != 1) fail<ModelError>("{} must have one output, not {}", name, results.size());
  return results.front();
}

// Repeats each head of the keys or values for its group of query heads.
Value* repeat_for_query_heads(Builder& builder, Value* shared, Value* query) {
  Value* heads = builder.size_of_axis(query, 1);
  Value* group = builder.add("Div", {heads, builder.size_of_axis(shared, 1)});
  Value* repeats = builder.add("Concat", {group, builder.integers({1, 1})}, {{"axis", 0}});
  Value* repeated = builder.add("Expand", {builder.add("Unsqueeze", {shared, builder.integers({2})}), repeats});
  Value* shape =
      builder.add("Concat", {builder.size_of_axis(shared, 0), heads, builder.add("Shape", {shared}, {{"start", 2}})},
                  {{"axis", 0}});
  return builder.add("Reshape", {repeated, shape}, {{"allowzero", 1}});
}

// The modifiers' declared type is the default precision. If they declare none, the inputs' own serves.
DType softmax_precision(const SourceNode& node) {
  if (node.attributes.has("softmax_precision")) return node.attributes.dtype("softmax_precision");
  const std::vector<ValueInfo>& declared = node.graphs.begin()->second.outputs;
  return declared.empty() ? DType::undefined : declared.front().dtype;
}

Values adapt_flex_attention(SourceNode& node) {
  if (node.graphs.empty()) return node.emit_as("Attention");
  Builder& builder = node.builder;
  Value* query = node.required_input(0);
  const DType precision = softmax_precision(node);
  const auto widen = [&](Value* value) {
    return precision != DType::undefined ? builder.cast(value, precision) : value;
  };
  Value* keys = widen(repeat_for_query_heads(builder, node.required_input(1), query));
  Value* values = widen(repeat_for_query_heads(builder, node.required_input(2), query));
  Value* scores =
      builder.add("MatMul", {widen(query), builder.add("Transpose", {keys}, {{"perm", Integers{0, 1, 3, 2}}})});
  if (node.attributes.has("scale")) {
    scores = builder.add("Mul", {scores, builder.scalar_like(node.attributes.real("scale"), scores)});
  } else {
    Value* head_size = builder.add("CastLike", {builder.size_of_axis(query, 3), scores});
    scores = builder.add("Div", {scores, builder.add("Sqrt", {head_size})});
  }
  Value* weights =
      apply_modifier(node, "prob_mod", builder.add("Softmax", {apply_modifier(node, "score_mod", scores)}));
  return {builder.add("CastLike", {builder.add("MatMul", {weights, values}), query})};
}

}  // namespace

void add_flex_attention_adapter(AdapterTable& table) {
  table.push_back({"ai.onnx.preview.FlexAttention", adapt_flex_attention});
}

}  // namespace treadle::onnx
