// Nodes, values, and the links between them.
#include <algorithm>

#include "base/fail.h"
#include "graph/findings.h"

namespace treadle {

bool Type::is_static() const {
  return has_rank && std::all_of(shape.begin(), shape.end(), [](Dim dim) { return dim.is_constant(); });
}

Node* Value::produced_by(std::string_view op) const { return producer_ != nullptr && producer_->op() == op ? producer_ : nullptr; }

Node::Node() : findings_(std::make_unique<Findings>()) {}
Node::~Node() = default;

std::string Node::name() const { return origins.empty() ? "" : origins.front().name; }

std::string Node::describe() const { return treadle::describe(origins.empty() ? Origin{"", op()} : origins.front()); }

void Node::set_input(size_t index, Value* value) {
  if (index >= inputs_.size()) inputs_.resize(index + 1);
  if (Value* old = inputs_[index]) old->users_.erase(std::find(old->users_.rbegin(), old->users_.rend(), this).base() - 1);
  inputs_[index] = value;
  if (value != nullptr) value->users_.push_back(this);
  while (!inputs_.empty() && inputs_.back() == nullptr) inputs_.pop_back();
}

void Node::erase_input(size_t index) {
  set_input(index, nullptr);
  if (index < inputs_.size()) inputs_.erase(inputs_.begin() + static_cast<ptrdiff_t>(index));
}

void Node::erase_output(size_t index) {
  if (outputs_.at(index)->is_used()) fail<ModelError>("cannot erase output {} of {}: it is used", index, describe());
  outputs_.erase(outputs_.begin() + static_cast<ptrdiff_t>(index));
  owned_outputs_.erase(owned_outputs_.begin() + static_cast<ptrdiff_t>(index));
}

void Node::add_subgraph(std::unique_ptr<Graph> subgraph) {
  subgraph->owner_ = this;
  subgraphs_.push_back(std::move(subgraph));
}

}  // namespace treadle
