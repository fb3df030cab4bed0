// A Constant node is a constant of the graph, like an initialiser.
#include "base/fail.h"
#include "onnx/adapters/adapter.h"

namespace treadle::onnx {
namespace {

template <class T>
Shape list_shape(const std::vector<T>& values) {
  return {static_cast<int64_t>(values.size())};
}

Tensor tensor_of(const Attributes& attributes) {
  const std::string& name = attributes.begin()->name;
  if (name == "value" || name == "sparse_value") return attributes.tensor(name);
  if (name == "value_int") return Tensor::scalar(attributes.integer(name));
  if (name == "value_float") return Tensor::scalar(attributes.real(name));
  if (name == "value_string") return Tensor::strings({}, {&attributes.text(name), 1});
  if (name == "value_ints") return Tensor::of(list_shape(attributes.integers(name)), attributes.integers(name));
  if (name == "value_floats") return Tensor::of(list_shape(attributes.reals(name)), attributes.reals(name));
  if (name == "value_strings") return Tensor::strings(list_shape(attributes.texts(name)), attributes.texts(name));
  fail<ModelError>("the operator has no attribute {}", quote(name));
}

Values adapt_constant(SourceNode& node) {
  if (node.attributes.size() != 1) {
    fail<ModelError>("needs exactly one attribute, which holds the value, but has {}", node.attributes.size());
  }
  return {node.builder.constant(tensor_of(node.attributes))};
}

}  // namespace

void add_constant_adapters(AdapterTable& table) { table.push_back({"Constant", adapt_constant}); }

}  // namespace treadle::onnx
