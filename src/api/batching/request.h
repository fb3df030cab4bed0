// What stands behind a `BatchRequest`.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "api/batching/joiner.h"
#include "treadle/batcher.h"

namespace treadle {

struct BatchRequest::State : std::enable_shared_from_this<State> {
  using Clock = std::chrono::steady_clock;

  // These are set before the request is queued. Only the batcher reads them, and it drops the inputs when it is done.
  Tensors inputs;
  size_t bytes = 0;
  Extent extent;
  RequestOptions options;
  Clock::time_point submitted = Clock::now();

  // The request counts in `waiting` until it stops waiting or ends. The count may outlive its batcher, as requests do.
  void start_waiting(std::shared_ptr<std::atomic<size_t>> waiting) noexcept;
  void stop_waiting() noexcept;

  // The first call ends the request, and later ones do nothing.
  void finish(Tensors results, std::exception_ptr failure, RequestReport served = {}) noexcept;
  void finish_if_late(Clock::time_point now) noexcept;
  bool is_late(Clock::time_point now) const { return options.timeout && seconds_until(now) >= *options.timeout; }
  bool is_done() const { return is_done_.load(); }
  double seconds_until(Clock::time_point time) const { return std::chrono::duration<double>(time - submitted).count(); }

 private:
  friend class BatchRequest;
  void wait();

  std::mutex mutex_;
  std::condition_variable finished_;
  std::atomic<bool> is_done_ = false;
  std::shared_ptr<std::atomic<size_t>> waiting_;
  std::atomic<bool> is_waiting_ = false;
  Tensors outputs_;
  std::exception_ptr error_;
  RequestReport report_;
};

}  // namespace treadle
