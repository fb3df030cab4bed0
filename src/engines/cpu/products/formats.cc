#include "engines/cpu/products/formats.h"

#include "engines/cpu/products/gemm.h"

namespace treadle::cpu {

bool is_transposed_convolution(const Node& node) { return node.op().ends_with("ConvTranspose"); }

bool is_channels_last(const Value& value) {
  return value.type.rank() >= 3 && value.format == StorageFormat::channels_last(value.type.rank());
}

bool is_linear(const Node& node) {
  return node.op() == "Linear" || node.op() == "QuantizedLinear" || node.op() == "ByteLinear";
}

bool has_transposed_weights(const Node& node) {
  return node.attributes.has("transposed") && node.attributes.flag("transposed");
}

bool is_convolution(const Node& node) {
  const std::string& op = node.op();
  return op == "Conv" || op == "FusedConv" || op == "ByteConv" || op == "WinogradConv" || op == "LineWinogradConv" ||
         op == "ConvTranspose" || op == "FusedConvTranspose";
}

bool is_depthwise(const Node& node) {
  const Type& weights = node.input(1)->type;
  const int64_t groups = node.attributes.integer("group");
  return !is_transposed_convolution(node) && groups > 1 && weights.rank() >= 3 && weights.dim(0) == groups &&
         weights.dim(1) == 1;
}

bool is_packed_input(const Node& node, size_t index) {
  return node.input(index) != nullptr && (index == 1 || (index > 3 && node.op() == "QuantizedLinear"));
}

StorageFormat packed_format(const Node& node) {
  if (is_linear(node)) {
    if (has_transposed_weights(node)) return {.block_axis = 0, .block = panel_width};
    return {.order = {1, 0}, .block_axis = 1, .block = panel_width};
  }
  const Type& weights = node.input(1)->type;
  if (weights.rank() < 3 || !weights.is_static()) return {};
  const int64_t groups = node.attributes.integer("group");
  const int8_t filter_axis = is_transposed_convolution(node) ? 1 : 0;
  const bool fills_panels = filter_axis == 0 && groups > 0 && weights.dim(0).value() / groups % panel_width == 0;
  if (groups != 1 && !fills_panels && !is_depthwise(node)) return {};
  StorageFormat format{.order = {filter_axis}, .block_axis = filter_axis, .block = panel_width};
  for (int64_t axis = 2; axis < weights.rank(); ++axis) format.order.push_back(static_cast<int8_t>(axis));
  format.order.push_back(static_cast<int8_t>(1 - filter_axis));
  return format;
}

}  // namespace treadle::cpu
