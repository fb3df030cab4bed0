#include "support/models.h"

#include <algorithm>
#include <random>

namespace treadle::support {

Model build(const std::vector<ValueInfo>& inputs, const Builder::Body& body, const CompileOptions& options) {
  GraphBuilder builder(options.registry);
  Values parameters;
  for (const ValueInfo& input : inputs) parameters.push_back(builder.input(input));
  size_t count = 0;
  for (Value* result : body(builder, parameters)) builder.output("y" + std::to_string(count++), result);
  return compile(builder, options);
}

Builder& named(Builder& builder, const std::string& name) {
  builder.origins = {{name, "test"}};
  return builder;
}

Tensor tensor(DType dtype, const Shape& shape, const Numbers& values) {
  Tensor result(dtype, shape);
  if (!values.empty()) write_from(values, result);
  return result;
}

Tensor random_floats(const Shape& shape, uint64_t seed) {
  std::mt19937_64 random(seed);
  Tensor result(DType::float32, shape);
  for (float& value : result.values<float>()) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return result;
}

Numbers numbers(const Tensor& tensor) { return read_as<double>(tensor); }

Texts operators(const Model& model) {
  Texts names;
  for (const NodeReport& node : model.report().nodes) names.push_back(node.op);
  return names;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

size_t TraceLines::count(const std::string& part) const {
  return std::count_if(lines.begin(), lines.end(),
                       [&](const std::string& line) { return line.find(part) != std::string::npos; });
}

}  // namespace treadle::support
