// Short ways to build, run and check small models.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "treadle/extend/plugin.h"
#include "treadle/graph_builder.h"
#include "treadle/treadle.h"

namespace treadle::support {

using Dimensions = std::vector<Dimension>;
using Numbers = std::vector<double>;

// The inputs are named as given, and the outputs "y0", "y1" and so on.
Model build(const std::vector<ValueInfo>& inputs, const Builder::Body& body, const CompileOptions& options = {});
// Names the nodes that the builder adds next.
Builder& named(Builder& builder, const std::string& name);

Tensor tensor(DType dtype, const Shape& shape, const Numbers& values);
Tensor random_floats(const Shape& shape, uint64_t seed = 0);
Numbers numbers(const Tensor& tensor);
// The operators of the main graph, in order.
Texts operators(const Model& model);

// The message of the `treadle::Error` that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

// Keeps a trace's lines.
class TraceLines {
 public:
  RunOptions options() const { return {.observer = trace_.get()}; }
  size_t count(const std::string& part) const;

  Texts lines;

 private:
  std::unique_ptr<Observer> trace_ = make_trace([this](std::string_view line) { lines.emplace_back(line); });
};

}  // namespace treadle::support
