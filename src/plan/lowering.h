// Turns graphs into steps. Nodes are in lower_nodes.cc, control flow in lower_control.cc.
#pragma once

#include <map>
#include <unordered_map>

#include "plan/constant_work.h"
#include "plan/stages.h"

namespace treadle {

class Lowering {
 public:
  Lowering(Plan& plan, const KernelBindings& kernels)
      : plan_(plan), kernels_(kernels), constant_work_(find_constant_work(*plan.model.graph)) {}

  void lower_model();

 private:
  using CopyKey = std::pair<Index, Index>;

  void lower_node(const Node& node);
  void lower_view(const Node& node);
  void lower_launch(const Node& node);
  Index add_task(const Node& node, std::vector<Operand> inputs, std::vector<Operand> outputs, bool fills = false);
  void fetch_watched(const Node& node);

  Recurrence recurrence_of(const Node& node) const;

  void lower_construct(const Node& node);
  void lower_branches(const Node& node);
  void lower_loop(const Node& node);
  // Binds a subgraph's captures. If the subgraph can only fail, adds its fail step and returns false.
  bool open_subgraph(const Node& node, const Graph& subgraph);
  void lower_body(const Node& node, const Graph& body, Index construct);
  Index carried_space(const Value& initial, const Value* result);
  Move move_between(Operand from, Operand to);
  void forget_copies(size_t kept);

  // The next step takes all shape tasks that are waiting.
  Index add_step(Step step);
  Index add_control_step(Step::Kind kind, std::vector<Move> moves = {});
  Index add_buffer(Buffer buffer);
  Index add_shape(const Value& value);
  // A new shape slot and buffer for a value.
  Operand define(const Value& value, Index space, Buffer::Kind kind = Buffer::Kind::temporary);
  Operand define(const Value& value, Buffer buffer);
  Operand operand_of(const Value* value);
  // The operand in that space, with a copy if there is none there yet.
  Operand operand_in(Index space, Operand operand);
  Index upload(Index space, Operand constant);
  Index space_of(const Engine& engine);
  Index space_of(Operand operand) const { return plan_.buffers[operand.buffer].space; }

  Plan& plan_;
  const KernelBindings& kernels_;
  const std::unordered_map<const Node*, Recurrence> constant_work_;
  std::unordered_map<const Value*, Operand> operands_;
  // The copies that are valid at this point of the plan, keyed by buffer and space, and the order they were made in.
  std::map<CopyKey, Index> copies_;
  std::vector<CopyKey> copy_log_;
  std::map<std::tuple<const void*, size_t, Index>, Index> uploads_;
  Index construct_ = none;
  Index first_waiting_task_ = 0;
};

// The buffer of a value, with its size if that is known.
Buffer buffer_for(const Value& value, Index space);
// Only kernels know storage formats.
void require_plain(const Values& values);

}  // namespace treadle
