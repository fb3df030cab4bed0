#include "treadle/extend/graph.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "graph/context.h"
#include "graph/infer.h"
#include "graph/structure.h"

namespace treadle {

Graph::Graph(std::shared_ptr<GraphContext> context) : context_(std::move(context)) {}

// A subgraph that is dropped before its captures are made may still return values of the graph around it.
Graph::~Graph() {
  if (!has_outer_outputs_ || owner_ != nullptr) return;
  for (Value* output : outputs_) --output->output_uses_;
}

const OpDefinition& Graph::definition(std::string_view op) const {
  const OpDefinition* found = context_->registry.find_operator(op);
  if (found == nullptr) {
    fail<ModelError>("unsupported operator {}: add it to the registry, or name the plug-in that has it", quote(op));
  }
  return *found;
}

Value* Graph::own(std::vector<std::unique_ptr<Value>>& owner) {
  Value* value = owner.emplace_back(std::make_unique<Value>()).get();
  value->graph_ = this;
  return value;
}

Value* Graph::add_input(std::string name, Type type) {
  Value* value = inputs_.emplace_back(own(owned_inputs_));
  value->name = std::move(name);
  value->type = std::move(type);
  return value;
}

void Graph::erase_input(size_t index) {
  if (inputs_.at(index)->is_used()) fail<ModelError>("cannot erase input {} of a graph: it is used", index);
  inputs_.erase(inputs_.begin() + static_cast<ptrdiff_t>(index));
  owned_inputs_.erase(owned_inputs_.begin() + static_cast<ptrdiff_t>(index));
}

void Graph::add_output(Value* value) {
  if (value == nullptr) fail<ModelError>("output {} of a graph is absent", outputs_.size());
  outputs_.push_back(value);
  has_outer_outputs_ = has_outer_outputs_ || value->graph_ != this;
  ++value->output_uses_;
}

void Graph::set_output(size_t index, Value* value) {
  --outputs_.at(index)->output_uses_;
  outputs_[index] = value;
  ++value->output_uses_;
}

void Graph::erase_output(size_t index) {
  --outputs_.at(index)->output_uses_;
  outputs_.erase(outputs_.begin() + static_cast<ptrdiff_t>(index));
}

Value* Graph::add_constant(Tensor tensor, std::string name) {
  const Shape shape = tensor.shape();
  Value* value = add_stored_constant(std::move(tensor), shape, {});
  value->name = std::move(name);
  return value;
}

Value* Graph::add_stored_constant(Tensor stored, std::span<const int64_t> origin_shape, StorageFormat format) {
  if (!dtypes::tensors.contains(stored.dtype())) fail<ModelError>("a constant must be a tensor");
  if (origin_shape.size() > max_rank)
    fail<ModelError>("a constant has rank {}; the limit is {}", origin_shape.size(), max_rank);
  Value* value = own(constants_);
  value->type = {.dtype = stored.dtype(), .shape = Dims(origin_shape.begin(), origin_shape.end())};
  if (stored.size() <= most_symbolic_elements && format.is_plain()) {
    // Small constants are read all over the compiler, which should not have to mind their alignment.
    if (reinterpret_cast<uintptr_t>(stored.data()) % size_of(stored.dtype()) != 0) stored = stored.clone();
    if ((dtypes::indices | DType::boolean).contains(stored.dtype())) {
      const Integers elements = read_as<int64_t>(stored);
      value->type.elements = Dims(elements.begin(), elements.end());
    }
  }
  value->format = std::move(format);
  value->constant_ = std::move(stored);
  return value;
}

std::vector<Node*> Graph::snapshot() {
  std::vector<Node*> nodes;
  nodes.reserve(nodes_.size());
  for (Node& node : nodes_) nodes.push_back(&node);
  return nodes;
}

Node& Graph::insert(const OpDefinition& definition, const Values& inputs, size_t output_count, Node* before) {
  const auto position = nodes_.emplace(before != nullptr ? before->position_ : nodes_.end());
  Node& node = *position;
  node.position_ = position;
  node.graph_ = this;
  node.definition_ = &definition;
  for (size_t index = 0; index < inputs.size(); ++index) node.set_input(index, inputs[index]);
  for (size_t index = 0; index < output_count; ++index)
    node.outputs_.emplace_back(own(node.owned_outputs_))->producer_ = &node;
  return node;
}

void Graph::erase(Node& node) {
  while (!node.outputs_.empty()) node.erase_output(node.outputs_.size() - 1);
  while (!node.inputs_.empty()) node.set_input(node.inputs_.size() - 1, nullptr);
  nodes_.erase(node.position_);
}

void Graph::adopt(Node& node, Node* before) {
  nodes_.splice(before != nullptr ? before->position_ : nodes_.end(), node.graph_->nodes_, node.position_);
  node.graph_ = this;
  for (Value* output : node.outputs_) output->graph_ = this;
}

void Graph::replace_uses(Value* from, Value* to) {
  if (from == to) return;
  for (size_t use = from->users_.size(); use-- > 0;) {
    // A replacement may be computed from the value that it replaces.
    if (from->users_[use] != to->producer_) from->users_[use]->set_input(from->user_inputs_[use], to);
  }
  for (size_t index = 0; index < outputs_.size() && from->is_graph_output(); ++index) {
    if (outputs_[index] == from) set_output(index, to);
  }
  if (to->name.empty()) to->name = from->name;
}

bool Graph::remove_unused() {
  const size_t before = nodes_.size();
  for (auto after = nodes_.end(); after != nodes_.begin();) {
    Node& node = *std::prev(after);
    if (std::any_of(node.outputs_.begin(), node.outputs_.end(),
                    [](const Value* output) { return output->is_used(); }) ||
        has_effects(node)) {
      --after;
    } else {
      erase(node);
    }
  }
  std::erase_if(constants_, [](const std::unique_ptr<Value>& constant) { return !constant->is_used(); });
  return nodes_.size() != before;
}

void Graph::sort() {
  enum class Mark : uint8_t { waiting, open, placed };
  std::unordered_map<const Node*, Mark> marks;
  std::list<Node> sorted;
  // Each entry is a node and the next of its inputs to look at.
  std::vector<std::pair<Node*, size_t>> stack;
  while (!nodes_.empty()) {
    stack.emplace_back(&nodes_.front(), 0);
    while (!stack.empty()) {
      auto& [node, next] = stack.back();
      marks[node] = next < node->inputs_.size() ? Mark::open : Mark::placed;
      if (next == node->inputs_.size()) {
        sorted.splice(sorted.end(), nodes_, node->position_);
        stack.pop_back();
        continue;
      }
      const Value* input = node->inputs_[next++];
      Node* source = input != nullptr && input->graph_ == this ? input->producer_ : nullptr;
      if (source == nullptr || marks[source] == Mark::placed) continue;
      if (marks[source] == Mark::open) {
        nodes_.splice(nodes_.begin(), sorted);
        throw ModelError(source->describe() + ":\n  it depends on its own output: the graph has a cycle",
                         source->name());
      }
      stack.emplace_back(source, 0);
    }
  }
  nodes_.splice(nodes_.begin(), sorted);
}

}  // namespace treadle
