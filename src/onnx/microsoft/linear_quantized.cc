// The QLinear family: each is a standard operator between DequantizeLinear and QuantizeLinear.
#include <algorithm>
#include <numeric>

#include "onnx/microsoft/adapters.h"

namespace treadle::onnx {
namespace {

// The input at `first`, whose scale and zero point follow it.
Value* dequantized(const SourceNode& node, size_t first) {
  return node.builder.add("DequantizeLinear",
                          {node.required_input(first), node.required_input(first + 1), node.input(first + 2)});
}

// By the scale at `first` and the zero point after it, to the type of the input `like`.
Values quantized(const SourceNode& node, Value* y, size_t first, size_t like = 0) {
  Value* zero_point = node.input(first + 1);
  if (zero_point == nullptr) zero_point = node.builder.scalar_like(0, node.required_input(like));
  return {node.builder.add("QuantizeLinear", {y, node.required_input(first), zero_point})};
}

// The operator that the node's is named after, as it is in this opset.
Value* standard_operator(const SourceNode& node, Values inputs, int64_t opset = INT32_MAX) {
  constexpr std::string_view prefix = "com.microsoft.QLinear";
  SourceNode standard{.builder = node.builder,
                      .op = node.op.substr(prefix.size()),
                      .opset = opset,
                      .inputs = std::move(inputs),
                      .attributes = node.attributes};
  const Adapter* adapter = find_adapter(standard.op, opset);
  return (adapter != nullptr ? adapter->adapt(standard) : standard.emit()).front();
}

// Applies `operation`, which takes channels first, to an input that may have them last. Ranks are not known here, so a
// node without a kernel shape is taken to work on images.
template <class Operation>
Value* with_channels_first(SourceNode& node, Value* x, const Operation& operation) {
  if (node.take_integer("channels_last", 0) == 0) return operation(x);
  Integers order(node.attributes.has("kernel_shape") ? node.attributes.integers("kernel_shape").size() + 2 : 4);
  std::iota(order.begin(), order.end(), 0);
  Integers inverse = order;
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  std::rotate(inverse.begin() + 1, inverse.begin() + 2, inverse.end());
  return node.builder.add("Transpose", {operation(node.builder.add("Transpose", {x}, {{"perm", order}}))},
                          {{"perm", inverse}});
}

Values adapt_quantized_unary(SourceNode& node) {
  const int64_t opset = node.take_integer("opset", INT32_MAX);
  if (node.op.ends_with("Softmax")) node.set_default({"axis", -1});
  return quantized(
      node,
      with_channels_first(node, dequantized(node, 0), [&](Value* x) { return standard_operator(node, {x}, opset); }),
      3);
}

Values adapt_quantized_mean(SourceNode& node) {
  Value* axes = node.builder.integers(node.take_integers("axes").value_or(Integers{}));
  return quantized(node, standard_operator(node, {dequantized(node, 0), axes}), 3);
}

Values adapt_quantized_binary(SourceNode& node) {
  return quantized(node, standard_operator(node, {dequantized(node, 0), dequantized(node, 3)}), 6);
}

Values adapt_quantized_where(SourceNode& node) {
  return quantized(node, standard_operator(node, {node.required_input(0), dequantized(node, 1), dequantized(node, 4)}),
                   7, 1);
}

Values adapt_quantized_concat(SourceNode& node) {
  Values parts;
  for (size_t first = 2; first < node.inputs.size(); first += 3) parts.push_back(dequantized(node, first));
  return quantized(node, standard_operator(node, parts), 0, 2);
}

Values adapt_quantized_convolution(SourceNode& node) {
  return {with_channels_first(node, node.required_input(0), [&](Value* x) {
    node.inputs[0] = x;
    return node.emit_as("QLinearConv").front();
  })};
}

Values adapt_channels_last_pool(SourceNode& node) {
  node.attributes.set({"channels_last", 1});
  return {with_channels_first(node, node.required_input(0), [&](Value* x) {
    node.inputs[0] = x;
    return node.emit_as("MaxPool").front();
  })};
}

}  // namespace

void add_linear_quantized_adapters(AdapterTable& table) {
  for (const char* op :
       {"QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"}) {
    table.push_back({op, adapt_quantized_unary});
  }
  for (const char* op : {"QLinearAdd", "QLinearMul"}) table.push_back({op, adapt_quantized_binary});
  table.push_back({"QLinearReduceMean", adapt_quantized_mean});
  table.push_back({"QLinearWhere", adapt_quantized_where});
  table.push_back({"QLinearConcat", adapt_quantized_concat});
  table.push_back({"QLinearConv", adapt_quantized_convolution});
  table.push_back({"NhwcMaxPool", adapt_channels_last_pool});
  table.push_back({"QuantizeLinear", [](SourceNode& node) { return node.emit_as("QuantizeLinear"); }});
  table.push_back({"DequantizeLinear", [](SourceNode& node) { return node.emit_as("DequantizeLinear"); }});
}

}  // namespace treadle::onnx
