// The one intermediate representation: graphs of nodes over values that are assigned once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/extend/attributes.h"
#include "treadle/extend/operator.h"
#include "treadle/extend/storage_format.h"
#include "treadle/extend/type.h"

namespace treadle {

class Graph;
struct GraphContext;
struct Findings;
struct Failure;

// An input of a graph, a constant, or an output of a node.
class Value {
 public:
  Value() = default;
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;
  // Values and nodes undo their links as they go, so a graph that an exception leaves half edited is safe to destroy.
  ~Value();

  // Its name in the user's model, or empty.
  std::string name;
  Type type;
  // An engine's optimiser sets this on the values inside its partition. A constant is rearranged when it is saved.
  StorageFormat format;

  Graph& graph() const { return *graph_; }
  // Null for an input or a constant.
  Node* producer() const { return producer_; }
  // The producer, if it has this operator.
  Node* produced_by(std::string_view op) const;
  // One entry for each input position that reads this value, in no particular order.
  const std::vector<Node*>& users() const { return users_; }
  bool is_graph_output() const { return output_uses_ > 0; }
  bool is_used() const { return is_graph_output() || !users_.empty(); }
  // The node that holds the only use, or null.
  Node* only_user() const { return users_.size() == 1 && !is_graph_output() ? users_.front() : nullptr; }

  bool is_constant() const { return static_cast<bool>(constant_); }
  // A constant's data. It is plain while a model compiles; once loaded, it has the storage format and storage shape.
  const Tensor& constant() const { return constant_; }

 private:
  friend class Graph;
  friend class Node;

  Graph* graph_ = nullptr;
  Node* producer_ = nullptr;
  std::vector<Node*> users_;
  // For each of `users_`: which of its inputs this is.
  std::vector<uint32_t> user_inputs_;
  int output_uses_ = 0;
  Tensor constant_;
};

// A node of the user's model.
struct Origin {
  std::string name;
  std::string op;

  bool operator==(const Origin&) const = default;
};

class Node {
 public:
  Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Attributes attributes;
  // The nodes of the user's model that this one stands for. Errors name the first.
  std::vector<Origin> origins;
  // Where it runs. Set before placement, this pins the node.
  std::string engine;
  // Why each engine that was preferred to `engine` refused, as "engine: reason".
  std::vector<std::string> refusals;

  Graph& graph() const { return *graph_; }
  const OpDefinition& definition() const { return *definition_; }
  const std::string& op() const { return definition_->name; }
  // The first origin's name, or empty.
  std::string name() const;
  // As in `node "/encoder/MatMul" (MatMul)`.
  std::string describe() const;

  // Absent optional inputs are null; those at the end are left out.
  const Values& inputs() const { return inputs_; }
  Value* input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  void set_input(size_t index, Value* value);
  void erase_input(size_t index);
  const Values& outputs() const { return outputs_; }
  Value* output(size_t index = 0) const { return index < outputs_.size() ? outputs_[index] : nullptr; }
  // The output must be unused.
  void erase_output(size_t index);

  // The branches or bodies of control flow. The outer values that they read (captures) are the node's last inputs, and
  // the last inputs of each subgraph.
  const std::vector<std::unique_ptr<Graph>>& subgraphs() const { return subgraphs_; }
  void add_subgraph(std::unique_ptr<Graph> subgraph);

  // What the shape rule left for the run to do. Opaque outside Treadle.
  Findings& findings() const { return *findings_; }

 private:
  friend class Graph;
  friend class Value;
  void unlink_input(size_t index) noexcept;

  Graph* graph_ = nullptr;
  const OpDefinition* definition_ = nullptr;
  Values inputs_;
  // For each of `inputs_`: where this node stands among its users.
  std::vector<uint32_t> user_positions_;
  Values outputs_;
  std::vector<std::unique_ptr<Value>> owned_outputs_;
  std::vector<std::unique_ptr<Graph>> subgraphs_;
  std::unique_ptr<Findings> findings_;
  std::list<Node>::iterator position_;
};

// Nodes stand in an order in which they can run. `Builder` is the handy way to add them.
class Graph {
 public:
  explicit Graph(std::shared_ptr<GraphContext> context);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // The operators and dimensions that all graphs of a model share. Opaque outside Treadle.
  const std::shared_ptr<GraphContext>& context() const { return context_; }
  // Throws `ModelError` if there is no such operator.
  const OpDefinition& definition(std::string_view op) const;
  // The control node that this is a subgraph of, or null.
  Node* owner() const { return owner_; }

  const Values& inputs() const { return inputs_; }
  Value* add_input(std::string name, Type type = {});
  // The input must be unused.
  void erase_input(size_t index);
  const Values& outputs() const { return outputs_; }
  void add_output(Value* value);
  void set_output(size_t index, Value* value);
  void erase_output(size_t index);
  Value* add_constant(Tensor tensor, std::string name = {});
  // A constant whose bytes already have `format`.
  Value* add_stored_constant(Tensor stored, std::span<const int64_t> origin_shape, StorageFormat format);

  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  // The nodes as they stand now, for a loop that adds nodes or erases the one in hand.
  std::vector<Node*> snapshot();
  // Adds a node before `before`, or at the end. Its outputs have no types yet.
  Node& insert(const OpDefinition& definition, const Values& inputs, size_t output_count, Node* before = nullptr);
  // Its outputs must be unused.
  void erase(Node& node);
  // Moves a node here, from this graph or another, with its inputs unchanged.
  void adopt(Node& node, Node* before = nullptr);

  // Makes all users of `from`, and the graph's outputs, read `to`. A nameless `to` takes the name.
  void replace_uses(Value* from, Value* to);
  // Erases the nodes and constants that nothing needs, and says whether there were such nodes.
  bool remove_unused();
  // Restores an order in which the nodes can run, moving as little as it can. A cycle is a `ModelError`.
  void sort();

  // Set on a subgraph that can only fail. Opaque outside Treadle.
  std::shared_ptr<const Failure> failure;

 private:
  friend class Node;
  Value* own(std::vector<std::unique_ptr<Value>>& owner);

  std::shared_ptr<GraphContext> context_;
  Node* owner_ = nullptr;
  Values inputs_;
  Values outputs_;
  bool has_outer_outputs_ = false;
  std::vector<std::unique_ptr<Value>> owned_inputs_;
  std::vector<std::unique_ptr<Value>> constants_;
  std::list<Node> nodes_;
};

// A listing with one line for each node.
std::string to_string(const Graph& graph);

}  // namespace treadle
