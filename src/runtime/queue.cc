#include "treadle/queue.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>

namespace treadle {

struct Queue::State {
  size_t depth = 0;
  std::mutex mutex = {};
  std::condition_variable changed = {};
  std::deque<std::vector<Tensor>> items = {};
  bool is_closed = false;

  // Returns with the lock held, once the queue is closed or `is_ready`.
  template <class Ready>
  std::unique_lock<std::mutex> wait(const Poll& poll, const Ready& is_ready) {
    constexpr std::chrono::milliseconds poll_interval{10};
    std::unique_lock lock(mutex);
    while (!changed.wait_for(lock, poll_interval, [&] { return is_closed || is_ready(); })) {
      lock.unlock();
      if (poll) poll();
      lock.lock();
    }
    return lock;
  }
};

Queue::Queue(size_t depth) : state_(std::make_unique<State>()) { state_->depth = std::max<size_t>(depth, 1); }
Queue::~Queue() = default;

size_t Queue::depth() const { return state_->depth; }

size_t Queue::size() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->items.size();
}

bool Queue::push(const std::vector<Tensor>& item, const Poll& poll) {
  std::vector<Tensor> copy;
  copy.reserve(item.size());
  for (const Tensor& tensor : item) copy.push_back(tensor.clone());
  const std::unique_lock lock = state_->wait(poll, [&] { return state_->items.size() < state_->depth; });
  if (state_->is_closed) return false;
  state_->items.push_back(std::move(copy));
  state_->changed.notify_all();
  return true;
}

std::optional<std::vector<Tensor>> Queue::pop(const Poll& poll) {
  const std::unique_lock lock = state_->wait(poll, [&] { return !state_->items.empty(); });
  if (state_->items.empty()) return std::nullopt;
  std::vector<Tensor> item = std::move(state_->items.front());
  state_->items.pop_front();
  state_->changed.notify_all();
  return item;
}

void Queue::close() {
  const std::scoped_lock lock(state_->mutex);
  state_->is_closed = true;
  state_->changed.notify_all();
}

void Queue::reset() {
  const std::scoped_lock lock(state_->mutex);
  state_->items.clear();
  state_->is_closed = false;
  state_->changed.notify_all();
}

}  // namespace treadle
