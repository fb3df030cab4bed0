// Operators that the default domain has under another name, or that take only a few of its operators.
#include "base/fail.h"
#include "onnx/microsoft/adapters.h"

namespace treadle::onnx {
namespace {

Values adapt_to_namesake(SourceNode& node) { return node.emit_as(node.op.substr(node.op.rfind('.') + 1)); }

Values adapt_sampling_grid(SourceNode& node) {
  node.op = "GridSample";
  constexpr int64_t opset_of_same_form = 16;
  return find_adapter(node.op, opset_of_same_form)->adapt(node);
}

Values adapt_range(SourceNode& node) {
  if (node.input(2) == nullptr) node.set_input(2, node.builder.scalar_like(1, node.required_input(0)));
  return node.emit_as("Range");
}

Values adapt_expand_dims(SourceNode& node) {
  node.set_input(1, node.builder.cast(node.required_input(1), DType::int64));
  return node.emit_as("Unsqueeze");
}

Values adapt_linear_attention(SourceNode& node) {
  refuse_flag(node, "state_window");
  return adapt_to_namesake(node);
}

Values adapt_causal_convolution(SourceNode& node) {
  for (const char* name : {"channels_last", "state_window"}) refuse_flag(node, name);
  if (node.take_integer("ndim", 1) != 1) fail<ModelError>("only one spatial axis is supported");
  return adapt_to_namesake(node);
}

// The distance from each row of A to each row of B, as |a|^2 + |b|^2 - 2ab. In float64, so that the terms of
// neighbours do not cancel to noise.
Values adapt_distances(SourceNode& node) {
  Builder& builder = node.builder;
  const std::string metric = node.take_text("metric", "sqeuclidean");
  if (metric != "sqeuclidean" && metric != "euclidean")
    fail<ModelError>("the metric {} is not supported", quote(metric));
  Value* a = builder.cast(node.required_input(0), DType::float64);
  Value* b = builder.cast(node.required_input(1), DType::float64);
  Value* norms = builder.add("Add", {builder.add("ReduceSumSquare", {a, builder.integers({1})}),
                                     builder.add("ReduceSumSquare", {b, builder.integers({1})}, {{"keepdims", 0}})});
  Value* squares = builder.add("Relu", {builder.add("Gemm", {a, b, norms}, {{"transB", 1}, {"alpha", -2.0F}})});
  return {builder.add("CastLike", {metric == "euclidean" ? builder.add("Sqrt", {squares}) : squares, node.input(0)})};
}

}  // namespace

void add_standard_form_adapters(AdapterTable& table) {
  for (const char* op : {"GatherND", "Trilu"}) table.push_back({op, adapt_to_namesake});
  table.push_back({"CausalConvWithState", adapt_causal_convolution});
  table.push_back({"CDist", adapt_distances});
  table.push_back({"ExpandDims", adapt_expand_dims});
  table.push_back({"GridSample", adapt_sampling_grid});
  table.push_back({"LinearAttention", adapt_linear_attention});
  table.push_back({"Range", adapt_range});
  table.push_back({"TransposeMatMul", [](SourceNode& node) { return node.emit_as("com.microsoft.FusedMatMul"); }});
}

}  // namespace treadle::onnx
