// Operators that ONNX withdrew in opset 10. Models converted from Core ML and Caffe still hold them.
#include "base/fail.h"
#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

// Applies `op` to `x` and an attribute.
Value* with_attribute(SourceNode& node, std::string_view op, Value* x, std::string_view name, float fallback) {
  return node.builder.add(op, {x, node.builder.scalar_like(node.take_real(name, fallback), x)});
}

Values adapt_scale(SourceNode& node) { return {with_attribute(node, "Mul", node.required_input(0), "scale", 1)}; }

Values adapt_affine(SourceNode& node) {
  return {with_attribute(node, "Add", with_attribute(node, "Mul", node.required_input(0), "alpha", 1), "beta", 0)};
}

// alpha * function(beta * x)
Values scaled_function(SourceNode& node, std::string_view function) {
  Value* y = node.builder.add(function, {with_attribute(node, "Mul", node.required_input(0), "beta", 1)});
  return {with_attribute(node, "Mul", y, "alpha", 1)};
}

Values adapt_image_scaler(SourceNode& node) {
  Builder& builder = node.builder;
  Value* y = adapt_scale(node).front();
  const Reals& bias = node.attributes.reals("bias");
  if (bias.empty()) return {y};
  Value* by_channel = builder.constant(Tensor::of({std::ssize(bias), 1, 1}, bias));
  return {builder.add("Add", {y, builder.add("CastLike", {by_channel, y})})};
}

// `border` is left, top, right and bottom. A `scale` gives the height and width in place of the last two.
Values adapt_crop(SourceNode& node) {
  Builder& builder = node.builder;
  const Integers& border = node.attributes.integers("border");
  const Integers& size = node.attributes.integers("scale");
  if (border.size() != 4 || (!size.empty() && size.size() != 2))
    fail<ModelError>("needs 4 numbers in border, and 2 or none in scale");
  Value* x = node.required_input(0);
  Value* starts = builder.integers({border[1], border[0]});
  Value* ends =
      size.empty()
          ? builder.add("Sub", {builder.add("Shape", {x}, {{"start", 2}}), builder.integers({border[3], border[2]})})
          : builder.add("Add", {starts, builder.integers(size)});
  return {builder.add("Slice", {x, starts, ends, builder.integers({2, 3})})};
}

Values adapt_mean_variance_normalization(SourceNode& node) {
  const bool is_across_channels = node.take_integer("across_channels", 0) != 0;
  node.set_default({"axes", is_across_channels ? Integers{0, 1, 2, 3} : Integers{0, 2, 3}});
  if (node.take_integer("normalize_variance", 1) != 0) return node.emit();
  Builder& builder = node.builder;
  Value* x = node.required_input(0);
  return {builder.add("Sub", {x, builder.add("ReduceMean", {x, builder.integers(node.attributes.integers("axes"))})})};
}

}  // namespace

void add_experimental_adapters(AdapterTable& table) {
  table.push_back({"Affine", adapt_affine});
  table.push_back({"Crop", adapt_crop});
  table.push_back({"DynamicSlice", [](SourceNode& node) { return node.emit_as("Slice"); }});
  table.push_back({"ImageScaler", adapt_image_scaler});
  table.push_back({"MeanVarianceNormalization", adapt_mean_variance_normalization, 9});
  table.push_back({"ParametricSoftplus", [](SourceNode& node) { return scaled_function(node, "Softplus"); }});
  table.push_back({"Scale", adapt_scale});
  table.push_back({"ScaledTanh", [](SourceNode& node) { return scaled_function(node, "Tanh"); }});
}

}  // namespace treadle::onnx
