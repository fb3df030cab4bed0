// What the names in a graph or function of a file refer to.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "onnx/wire/messages.h"
#include "treadle/extend/graph.h"

namespace treadle::onnx {

class Scope;

// An attribute, and the scope in which it was written: a graph that is handed to a function reads its caller's values.
struct ScopedAttribute {
  const AttributeMessage* message;
  const Scope* scope;
};

// One call of a local function. The main graph has one too, with no function.
struct Call {
  const FunctionMessage* function = nullptr;
  // Goes before the names of the function's nodes and values, to tell calls apart.
  std::string prefix = {};
  std::map<std::string_view, ScopedAttribute> attributes = {};
};

class Scope {
 public:
  // For the main graph or a function's body, which sees no other values.
  explicit Scope(const Call& call) : call_(call) {}
  // For a subgraph of the node `owner`.
  Scope(const Scope& outer, const NodeMessage& owner) : call_(outer.call_), outer_(&outer), owner_(&owner) {}

  const Call& call() const { return call_; }
  // As in `, in Loop "decode"`; empty outside control flow.
  std::string place() const;

  // Gives the value this name too, if it has none. Null stands for an input that the call of a function leaves out.
  void define(std::string_view name, Value* value);
  // For an output that has no counterpart in the IR.
  void define_unavailable(std::string_view name);
  bool defines(std::string_view name) const { return values_.contains(name); }
  // Null for an empty name or an input left out. Throws `ModelError` if there is no such value.
  Value* find(std::string_view name) const;
  // The attribute itself or, for a reference, what the call gives. Its message is null if that is nothing.
  ScopedAttribute resolve(const AttributeMessage& attribute) const;

 private:
  struct Entry {
    Value* value;
    bool is_available;
  };
  void add(std::string_view name, Entry entry);

  const Call& call_;
  const Scope* outer_ = nullptr;
  const NodeMessage* owner_ = nullptr;
  std::unordered_map<std::string_view, Entry> values_;
};

}  // namespace treadle::onnx
