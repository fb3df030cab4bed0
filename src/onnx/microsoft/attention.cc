// Attention, MultiHeadAttention and RotaryEmbedding.
#include "base/fail.h"
#include "onnx/microsoft/adapters.h"

namespace treadle::onnx {
namespace {

Values adapt_attention(SourceNode& node) {
  Value* projection = node.builder.add("MatMul", {node.required_input(0), node.required_input(1)});
  return attend_to_projection(node, plus(node.builder, projection, node.input(2)), node.input(3), node.input(4),
                              node.input(5));
}

Values adapt_multi_head_attention(SourceNode& node) {
  if (node.input(1) == nullptr || node.input(2) == nullptr)
    fail<ModelError>("packed queries, keys and values are not supported");
  refuse_input(node, 8, "past_sequence_length");
  refuse_input(node, 9, "cache_indirection");
  node.inputs.resize(8);
  node.output_count = std::min<size_t>(node.output_count, 3);
  return node.emit();
}

Values adapt_rotary_embedding(SourceNode& node) {
  refuse_flag(node, "is_packed_batching");
  // It has no effect in ONNX Runtime, where the tables hold any scaling.
  node.attributes.erase("scale");
  return node.emit();
}

}  // namespace

Values attend_to_projection(SourceNode& node, Value* projection, Value* mask, Value* past, Value* score_bias) {
  Builder& builder = node.builder;
  refuse_flag(node, "do_rotary");
  refuse_flag(node, "past_present_share_buffer");
  node.attributes.erase("rotary_embedding_dim");
  const Integers sizes = node.take_integers("qkv_hidden_sizes").value_or(Integers{});
  Values inputs = (sizes.empty() ? builder.add_node("Split", {projection}, {{"axis", 2}, {"num_outputs", 3}}, 3)
                                 : builder.add_node("Split", {projection, builder.integers(sizes)}, {{"axis", 2}}, 3))
                      .outputs();
  inputs.insert(inputs.end(), {nullptr, mask, score_bias});
  // Keys and values are stacked in one tensor.
  for (int64_t index = 0; past != nullptr && index < 2; ++index)
    inputs.push_back(builder.add("Gather", {past, builder.integer(index)}));
  const Values outputs =
      builder.add_node("com.microsoft.MultiHeadAttention", inputs, node.attributes, node.output_count > 1 ? 3 : 1)
          .outputs();
  if (outputs.size() == 1) return outputs;
  const auto layer = [&](Value* x) { return builder.add("Unsqueeze", {x, builder.integers({0})}); };
  return {outputs[0], builder.add("Concat", {layer(outputs[1]), layer(outputs[2])}, {{"axis", 0}})};
}

void add_attention_adapters(AdapterTable& table) {
  table.push_back({"Attention", adapt_attention});
  table.push_back({"MultiHeadAttention", adapt_multi_head_attention});
  table.push_back({"RotaryEmbedding", adapt_rotary_embedding});
}

}  // namespace treadle::onnx
