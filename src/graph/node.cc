// Nodes, values, and the links between them.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "graph/findings.h"

namespace treadle {

bool Type::is_static() const {
  return has_rank && std::all_of(shape.begin(), shape.end(), [](Dim dim) { return dim.is_constant(); });
}

Value::~Value() {
  for (size_t use = 0; use < users_.size(); ++use) users_[use]->inputs_[user_inputs_[use]] = nullptr;
}

Node* Value::produced_by(std::string_view op) const {
  return producer_ != nullptr && producer_->op() == op ? producer_ : nullptr;
}

Node::Node() : findings_(std::make_unique<Findings>()) {}
Node::~Node() {
  for (size_t index = 0; index < inputs_.size(); ++index) unlink_input(index);
}

std::string Node::name() const { return origins.empty() ? "" : origins.front().name; }

std::string Node::describe() const { return treadle::describe(origins.empty() ? Origin{"", op()} : origins.front()); }

// The last user takes this one's place, so the time does not depend on how many there are.
void Node::unlink_input(size_t index) noexcept {
  Value* value = std::exchange(inputs_[index], nullptr);
  if (value == nullptr) return;
  const uint32_t position = user_positions_[index];
  value->users_[position] = value->users_.back();
  value->user_inputs_[position] = value->user_inputs_[value->users_.size() - 1];
  value->users_[position]->user_positions_[value->user_inputs_[position]] = position;
  value->users_.pop_back();
  value->user_inputs_.pop_back();
}

void Node::set_input(size_t index, Value* value) {
  if (index >= inputs_.size()) {
    if (value == nullptr) return;
    user_positions_.resize(index + 1);
    inputs_.resize(index + 1);
  }
  unlink_input(index);
  if (value != nullptr) {
    value->user_inputs_.resize(value->users_.size() + 1);
    value->user_inputs_.back() = static_cast<uint32_t>(index);
    user_positions_[index] = static_cast<uint32_t>(value->users_.size());
    value->users_.push_back(this);
    inputs_[index] = value;
  }
  while (!inputs_.empty() && inputs_.back() == nullptr) inputs_.pop_back();
}

void Node::erase_input(size_t index) {
  for (; index < inputs_.size(); ++index) set_input(index, input(index + 1));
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
