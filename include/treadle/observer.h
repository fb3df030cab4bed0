// Watching a run step by step. A run without an observer pays nothing for this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "treadle/tensor.h"

namespace treadle {

class Node;
class Operands;

// A loop or a branch that a run is inside.
struct Scope {
  const Node* node = nullptr;
  bool is_loop = false;
  // The iteration or the branch, counted from 0.
  int64_t position = 0;
};

// What an observer may ask about the step in hand. It is valid during the call that hands it over.
class RunView {
 public:
  virtual ~RunView() = default;

  // Outermost first.
  virtual std::vector<Scope> scopes() const = 0;
  // Waits for all work queued on devices, and throws its first failure.
  virtual void synchronize() const = 0;
  // A copy of a launch's operand, on the host and in its origin layout. Empty if it is absent or has no data.
  virtual Tensor read_input(size_t index) const = 0;
  virtual Tensor read_output(size_t index) const = 0;
};

struct StepEvent {
  // The step's position in the plan.
  size_t index = 0;
  // "launch", "shapes", "copy", "keep", "fail", or one of the control kernels: "condition", "switch", "pivot", "done",
  // "join", "enter", "append", "next" and "exit".
  std::string_view kind;
  // The node that the step belongs to, or null.
  const Node* node = nullptr;
  // A launch's tensors, in their storage formats and perhaps on a device; otherwise null.
  const Operands* operands = nullptr;
  // After a condition, switch or pivot, the branch; after "next", the iterations done; otherwise -1.
  int64_t choice = -1;
  const RunView* run = nullptr;
};

// Is called on the running thread. What it throws ends the run; an `Error` gets the node's name as a kernel's does.
class Observer {
 public:
  virtual ~Observer() = default;

  // The inputs have been checked, and no step has run.
  virtual void started(const RunView& /*run*/) {}
  virtual void before(const StepEvent& /*step*/) {}
  virtual void after(const StepEvent& /*step*/) {}
  // A shape rule has run because its inputs changed. The data of the operands must not be read.
  virtual void inferred(const Operands& /*operands*/) {}
  // A kernel has called `Launch::trace`.
  virtual void traced(const Node& /*node*/, std::string_view /*line*/) {}
  // The run is about to end with this error. It must not throw.
  virtual void failed(const StepEvent& /*step*/, const std::exception& /*error*/) {}
};

// Tells each of the observers that is not null, in order. It does not own them.
std::unique_ptr<Observer> make_group(std::vector<Observer*> observers);

// Writes a line for each step, each inference and each call of `Launch::trace`.
std::unique_ptr<Observer> make_trace(std::function<void(std::string_view line)> write);

}  // namespace treadle
