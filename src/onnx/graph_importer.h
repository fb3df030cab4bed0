// Builds the nodes of a file's graphs in the IR, with local functions inlined.
#pragma once

#include <cstdint>

#include "onnx/operator_survey.h"
#include "onnx/scope.h"
#include "onnx/wire/tensor_reader.h"
#include "treadle/extend/builder.h"

namespace treadle::onnx {

class GraphImporter {
 public:
  GraphImporter(const ModelMessage& model, const Registry& registry, TensorReader& tensors)
      : model_(model), registry_(registry), tensors_(tensors) {}

  Tensor read_initializer(const InitializerMessage& initializer);
  // Returns the graph's outputs. Its nodes must be sorted, and `scope` must define its inputs; an initialiser that
  // `scope` defines is left out.
  Values import_graph(const GraphMessage& graph, Scope& scope, Builder& builder);

 private:
  void import_node(const NodeMessage& node, Scope& scope, Builder& builder);
  Values import_operator(const NodeMessage& node, Meaning meaning, const Scope& scope, Builder& builder);
  Values inline_call(const NodeMessage& node, const FunctionMessage& function, const Scope& scope, Builder& builder);
  void count_inlined_bytes(const Scope& scope, size_t bytes);
  SourceGraph source_graph(const GraphMessage& graph, const Scope& outer, const NodeMessage& owner);

  const ModelMessage& model_;
  const Registry& registry_;
  TensorReader& tensors_;
  // The survey cannot count a graph that a function is handed and uses many times, so these are checked again.
  int depth_ = 0;
  int64_t node_count_ = 0;
  size_t inlined_bytes_ = 0;
};

}  // namespace treadle::onnx
