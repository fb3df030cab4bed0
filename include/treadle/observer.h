// Watching a run step by step. A run without an observer pays nothing for this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace treadle {

class Node;
class Operands;

struct StepEvent {
  // The step's position in the plan.
  size_t index = 0;
  // "launch", "shapes", "copy", "fail", "record", "wait", "synchronize", or one of the control kernels: "condition",
  // "switch", "pivot", "done", "join", "enter", "append", "next" and "exit".
  std::string_view kind;
  // The node that the step belongs to, or null.
  const Node* node = nullptr;
  // A launch's tensors, in their storage formats and perhaps on a device; otherwise null.
  const Operands* operands = nullptr;
  // After a condition, switch or pivot, the branch; after "next", the iterations done; otherwise -1.
  int64_t choice = -1;
};

class Observer {
 public:
  virtual ~Observer() = default;

  virtual void before(const StepEvent& /*step*/) {}
  virtual void after(const StepEvent& /*step*/) {}
  // A shape rule has run because its inputs changed. The data of the operands must not be read.
  virtual void inferred(const Operands& /*operands*/) {}
};

// An observer that writes a line for each step and each inference.
std::unique_ptr<Observer> make_trace(std::function<void(std::string_view line)> write);

}  // namespace treadle
