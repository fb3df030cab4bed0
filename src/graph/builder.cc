#include "treadle/extend/builder.h"

#include <unordered_map>

#include "base/fail.h"
#include "graph/infer.h"

namespace treadle {
namespace {

// Calls `replace` on each value that the graph reads from outside, and makes it read what that returns.
void redirect_outer_values(Graph& graph, const std::function<Value*(Value*)>& replace) {
  const auto is_outer = [&](const Value* value) { return value != nullptr && &value->graph() != &graph; };
  for (Node& node : graph.nodes()) {
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      if (is_outer(node.input(index))) node.set_input(index, replace(node.input(index)));
    }
  }
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    if (is_outer(graph.outputs()[index])) graph.set_output(index, replace(graph.outputs()[index]));
  }
}

// Gives each subgraph its own copy of outer constants and a parameter for every other outer value that any of them
// reads.
Values capture_outer_values(const std::vector<std::unique_ptr<Graph>>& subgraphs) {
  Values captures;
  std::unordered_map<const Value*, size_t> positions;
  for (const auto& subgraph : subgraphs) {
    const size_t parameters = subgraph->inputs().size() - captures.size();
    std::unordered_map<const Value*, Value*> constants;
    redirect_outer_values(*subgraph, [&](Value* outer) {
      if (outer->is_constant()) {
        Value*& copy = constants[outer];
        if (copy == nullptr) copy = subgraph->add_constant(outer->constant(), outer->name);
        return copy;
      }
      const auto [entry, is_new] = positions.emplace(outer, captures.size());
      if (is_new) {
        captures.push_back(outer);
        for (const auto& sibling : subgraphs) sibling->add_input(outer->name);
      }
      return subgraph->inputs()[parameters + entry->second];
    });
  }
  return captures;
}

}  // namespace

Builder::Builder(Graph& graph) : graph_(&graph) {}

Builder::Builder(Node& anchor)
    : origins(anchor.origins), engine(anchor.engine), graph_(&anchor.graph()), anchor_(&anchor) {}

Node& Builder::insert(std::string_view op, const Values& inputs, Attributes attributes, size_t output_count) {
  for (const Value* input : inputs) {
    if (input != nullptr && input->graph().context() != graph_->context()) {
      fail<ModelError>("an input of a new {} node belongs to another model", quote(op));
    }
  }
  Node& node = graph_->insert(graph_->definition(op), inputs, output_count, anchor_);
  node.attributes = std::move(attributes);
  node.origins = origins;
  node.engine = engine;
  if (anchor_ != nullptr) node.refusals = anchor_->refusals;
  return node;
}

Node& Builder::add_node(std::string_view op, const Values& inputs, Attributes attributes, size_t output_count) {
  Node& node = insert(op, inputs, std::move(attributes), output_count);
  if (anchor_ != nullptr) infer_node(node);
  return node;
}

Value* Builder::add(std::string_view op, const Values& inputs, Attributes attributes) {
  return add_node(op, inputs, std::move(attributes)).output();
}

Value* Builder::constant(Tensor tensor) { return graph_->add_constant(std::move(tensor)); }

Value* Builder::integer(int64_t value) { return constant(Tensor::scalar(value)); }

Value* Builder::integers(const Integers& values) {
  return constant(Tensor::of({static_cast<int64_t>(values.size())}, values));
}

Value* Builder::scalar(double value, DType dtype) {
  Tensor tensor = Tensor::uninitialized(dtype, {});
  convert_elements(DType::float64, &value, dtype, tensor.data(), 1);
  return constant(std::move(tensor));
}

Value* Builder::scalar_like(double value, Value* like) {
  if (anchor_ != nullptr || like->is_constant()) return scalar(value, like->type.dtype);
  return add("CastLike", {scalar(value, DType::float64), like});
}

Value* Builder::cast(Value* value, DType dtype) {
  const bool is_known = anchor_ != nullptr || value->is_constant();
  return is_known && value->type.dtype == dtype ? value : add("Cast", {value}, {{"to", dtype}});
}

Value* Builder::size_of_axis(Value* value, int64_t axis) {
  Attributes window{{"start", axis}};
  if (axis != -1) window.set({"end", axis + 1});
  return add("Shape", {value}, std::move(window));
}

std::unique_ptr<Graph> Builder::subgraph(size_t parameter_count, const Body& body) const {
  auto graph = std::make_unique<Graph>(graph_->context());
  for (size_t index = 0; index < parameter_count; ++index) graph->add_input("");
  Builder inner(*graph);
  inner.origins = origins;
  inner.engine = engine;
  for (Value* result : body(inner, Values(graph->inputs()))) graph->add_output(result);
  return graph;
}

Node& Builder::add_control(std::string_view op, const Values& inputs, std::vector<std::unique_ptr<Graph>> subgraphs,
                           Attributes attributes, size_t output_count) {
  const Values captures = capture_outer_values(subgraphs);
  Values all = inputs;
  all.insert(all.end(), captures.begin(), captures.end());
  attributes.set({"captures", captures.size()});
  Node& node = insert(op, all, std::move(attributes), output_count);
  node.engine.clear();
  for (auto& graph : subgraphs) node.add_subgraph(std::move(graph));
  if (anchor_ != nullptr) infer_node(node);
  return node;
}

Values Builder::add_if(Value* condition, const Body& then_branch, const Body& else_branch) {
  std::vector<std::unique_ptr<Graph>> graphs;
  graphs.push_back(subgraph(0, then_branch));
  graphs.push_back(subgraph(0, else_branch));
  const size_t count = graphs[0]->outputs().size();
  return add_control("If", {condition}, std::move(graphs), {{"scalar_condition", 0}}, count).outputs();
}

Values Builder::add_case(Value* index, const std::vector<Body>& branches) {
  if (branches.empty()) fail<ModelError>("a Case needs at least one branch");
  std::vector<std::unique_ptr<Graph>> graphs;
  graphs.reserve(branches.size());
  for (const Body& branch : branches) graphs.push_back(subgraph(0, branch));
  const size_t count = graphs.empty() ? 0 : graphs[0]->outputs().size();
  return add_control("Case", {index}, std::move(graphs), {}, count).outputs();
}

Values Builder::add_while(const Values& initial, const Body& condition, const Body& body) {
  std::vector<std::unique_ptr<Graph>> graphs;
  graphs.push_back(subgraph(initial.size(), condition));
  graphs.push_back(subgraph(initial.size(), body));
  return add_control("While", initial, std::move(graphs), {}, initial.size()).outputs();
}

Values Builder::add_loop(Value* trip_count, Value* condition, const Values& initial, const Body& body) {
  std::vector<std::unique_ptr<Graph>> graphs;
  graphs.push_back(subgraph(2 + initial.size(), body));
  const size_t count = std::max<size_t>(graphs[0]->outputs().size(), 1) - 1;
  Values inputs{trip_count, condition};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  return add_control("Loop", inputs, std::move(graphs), {}, count).outputs();
}

}  // namespace treadle
