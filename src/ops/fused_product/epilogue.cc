#include "ops/fused_product/epilogue.h"

#include "ops/fused_product/activation.h"
#include "ops/neural/shape_checks.h"

namespace treadle {
namespace {

Values build_epilogue(Builder& graph, const Node& node, Value* y) {
  if (node.input(3) != nullptr) y = graph.add("Add", {y, node.input(3)});
  return {Activation::of(node.attributes).build(graph, y)};
}

}  // namespace

OpDefinition fused_product(std::string name, std::vector<AttributeSlot> attributes, DTypeSet weight_dtypes) {
  attributes.insert(attributes.end(), {{"activation", "none"}, {"alpha", 0.0F}, {"beta", 0.0F}});
  return {
      .name = std::move(name),
      .inputs = {required("x", DType::float32), required("weights", weight_dtypes), optional("bias", DType::float32),
                 optional("residual", DType::float32)},
      .outputs = {required("y", DType::float32)},
      .attributes = std::move(attributes),
      .is_heavy = true,
  };
}

OpDefinition with_narrow_floats(OpDefinition definition) {
  constexpr DTypeSet types = DType::float32 | DType::float16 | DType::bfloat16;
  for (Slot* slot : {&definition.inputs[0], &definition.inputs[2], &definition.inputs[3], &definition.outputs[0]}) {
    slot->dtypes = types;
    slot->group = 'T';
  }
  const DTypeSet beside_float32 = std::exchange(definition.inputs[1].dtypes, types);
  definition.infer = [beside_float32, infer = std::move(definition.infer)](Inference& op) {
    const DType x = op.input(0).dtype;
    const DType weights = op.input(1).dtype;
    op.require(x == DType::float32 ? beside_float32.contains(weights) : weights == x,
               "cannot multiply {} by weights of {}", x, weights);
    infer(op);
  };
  return definition;
}

void infer_epilogue(Inference& op, const Dims& shape, Dim columns) {
  Activation::of(op.attributes());
  require_shape(op, 2, {columns});
  require_shape(op, 3, shape);
  op.set_output(0, shape);
}

Values build_linear(Builder& graph, const Node& node, Value* x, Value* weights) {
  Value* y = graph.add("MatMul", {x, weights});
  if (node.input(2) != nullptr) y = graph.add("Add", {y, node.input(2)});
  return build_epilogue(graph, node, y);
}

Values build_convolution(Builder& graph, const Node& node, std::string_view op, Value* x, Value* weights) {
  Attributes attributes = node.attributes;
  for (const char* name : {"activation", "alpha", "beta", "axis", "taps", "input_scale", "input_zero_point"}) {
    attributes.erase(name);
  }
  return build_epilogue(graph, node, graph.add(op, {x, weights, node.input(2)}, std::move(attributes)));
}

}  // namespace treadle
