// A bounded queue through which a caller streams tensors into a run, or out of it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "treadle/tensor.h"

namespace treadle {

// Safe to use from any thread. An item is a list of tensors: one for each input of Enqueue or output of Dequeue.
class Queue {
 public:
  // Called about every 10 ms during a wait, which it may end by throwing.
  using Poll = std::function<void()>;

  explicit Queue(size_t depth);
  ~Queue();

  size_t depth() const;
  size_t size() const;
  // Copies the tensors, and waits while the queue is full. Returns false if it is closed.
  bool push(const std::vector<Tensor>& item, const Poll& poll = {});
  // Waits while the queue is empty. Returns nothing once it is closed and empty.
  std::optional<std::vector<Tensor>> pop(const Poll& poll = {});
  // Ends all waiting. Items already queued can still be popped.
  void close();
  // Drops all items and opens the queue again.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
