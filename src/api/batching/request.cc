#include "api/batching/request.h"

#include "base/fail.h"

namespace treadle {

void BatchRequest::State::start_waiting(std::shared_ptr<std::atomic<size_t>> waiting) noexcept {
  waiting_ = std::move(waiting);
  ++*waiting_;
  is_waiting_ = true;
}

void BatchRequest::State::stop_waiting() noexcept {
  if (is_waiting_.exchange(false)) --*waiting_;
}

void BatchRequest::State::finish(Tensors results, std::exception_ptr failure, RequestReport served) noexcept {
  stop_waiting();
  {
    const std::scoped_lock lock(mutex_);
    if (is_done()) return;
    outputs_ = std::move(results);
    error_ = std::move(failure);
    report_ = served;
    is_done_ = true;
  }
  finished_.notify_all();
  if (options.on_done) options.on_done(BatchRequest(shared_from_this()));
}

void BatchRequest::State::finish_if_late(Clock::time_point now) noexcept {
  if (is_done() || !is_late(now)) return;
  try {
    fail<Cancelled>(ErrorCode::timeout, "the request was stopped at its timeout of {} s", options.timeout.value_or(0));
  } catch (...) {
    finish({}, std::current_exception());
  }
}

void BatchRequest::State::wait() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return is_done(); });
}

Tensors BatchRequest::get() const {
  state_->wait();
  if (state_->error_) std::rethrow_exception(state_->error_);
  return state_->outputs_;
}

RequestReport BatchRequest::report() const {
  state_->wait();
  return state_->report_;
}

void BatchRequest::cancel() const {
  state_->finish({}, std::make_exception_ptr(Cancelled("the request was cancelled")));
}

}  // namespace treadle
