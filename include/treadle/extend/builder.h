// Adds nodes to a graph, so that graph code reads like the maths.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/extend/graph.h"

namespace treadle {

class Builder {
 public:
  // Builds a subgraph from its parameters and returns its results. It may read values of any enclosing graph.
  using Body = std::function<Values(Builder&, const Values& parameters)>;

  // Appends to a graph that is being made. Types are inferred when it is compiled, so they cannot be read yet.
  explicit Builder(Graph& graph);
  // Inserts before `anchor` in a graph with types, to replace it. Each new node is inferred at once, and takes the
  // anchor's origins and engine.
  explicit Builder(Node& anchor);

  // What new nodes are given.
  std::vector<Origin> origins;
  std::string engine;

  Graph& graph() const { return *graph_; }

  // Adds a node with one output, and returns that. An absent optional input is null.
  Value* add(std::string_view op, const Values& inputs, Attributes attributes = {});
  Node& add_node(std::string_view op, const Values& inputs, Attributes attributes = {}, size_t output_count = 1);

  Value* constant(Tensor tensor);
  // An int64 scalar, and an int64 list.
  Value* integer(int64_t value);
  Value* integers(const Integers& values);
  Value* scalar(double value, DType dtype);
  // A scalar of the element type of `like`, whether or not that is known yet.
  Value* scalar_like(double value, Value* like);
  // Adds nothing if the value is known to have that type.
  Value* cast(Value* value, DType dtype);
  // The size of one axis, as an int64 list of one.
  Value* size_of_axis(Value* value, int64_t axis);

  // Control flow. A condition of one element is true when that is not zero; any other is true when it has elements.
  Values add_if(Value* condition, const Body& then_branch, const Body& else_branch);
  // An index outside [0, branches) picks the last branch.
  Values add_case(Value* index, const std::vector<Body>& branches);
  // Both take the carried values; `condition` returns one value, and `body` the next carried values.
  Values add_while(const Values& initial, const Body& condition, const Body& body);
  // ONNX's Loop. `trip_count` and `condition` may be null. The body takes the iteration, the condition and the carried
  // values, and returns the condition, the carried values, and any values to stack.
  Values add_loop(Value* trip_count, Value* condition, const Values& initial, const Body& body);

  // The parts of the above, for other control operators: a subgraph, and a node that owns some and captures what they
  // read from outside.
  std::unique_ptr<Graph> subgraph(size_t parameter_count, const Body& body) const;
  Node& add_control(std::string_view op, const Values& inputs, std::vector<std::unique_ptr<Graph>> subgraphs,
                    Attributes attributes, size_t output_count);

 private:
  Node& insert(std::string_view op, const Values& inputs, Attributes attributes, size_t output_count);

  Graph* graph_;
  Node* anchor_ = nullptr;
};

}  // namespace treadle
