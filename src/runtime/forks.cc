// Running the streams of a fork side by side. Each is a piece of one job, and its kernels' jobs nest in that.
#include <algorithm>
#include <exception>

#include "runtime/executor.h"

namespace treadle {
namespace {

// These are rough figures for a server. They decide only whether a fork is taken, and so cannot change a result.
constexpr int64_t fork_nanoseconds = 5'000;
constexpr int64_t bytes_per_nanosecond = 16;
// A gather reads little of its table.
constexpr int64_t max_bytes_read_per_byte_written = 16;
// A kernel with this much for each thread fills the cores by itself.
constexpr int64_t filling_nanoseconds = 4 * fork_nanoseconds;

}  // namespace

int32_t Executor::estimate_idle_time(Index position) const {
  const ShapeTask& task = plan_.tasks[plan_.steps[position].end_task - 1];
  const auto bytes_of = [&](const std::vector<Operand>& operands) {
    double bytes = 0;
    for (const Operand operand : operands) bytes += operand ? static_cast<double>(shapes_[operand.shape].bytes) : 0;
    return bytes;
  };
  const double written = bytes_of(task.outputs);
  const double time =
      (written + std::min(bytes_of(task.inputs), max_bytes_read_per_byte_written * written)) / bytes_per_nanosecond;
  if (time / steps_[position].threads().count() > filling_nanoseconds) return 0;
  return static_cast<int32_t>(std::min<double>(time, 2 * fork_nanoseconds));
}

bool Executor::run_fork(const Fork& fork) {
  for (position_ = fork.first; position_ < fork.end; ++position_) {
    if (steps_[position_].is_dirty) prepare(position_);
  }
  position_ = fork.first;
  int64_t total = 0;
  int64_t longest = 0;
  for (const std::vector<Index>& stream : fork.streams) {
    int64_t idle = 0;
    for (const Index position : stream) idle += steps_[position].is_skipped ? 0 : steps_[position].idle_nanoseconds;
    total += idle;
    longest = std::max(longest, idle);
  }
  if (total - longest <= fork_nanoseconds) return false;
  run_streams(fork);
  for (const Index position : fork.after_join) {
    launch(position_ = position);
    check_interruption();
  }
  return true;
}

void Executor::run_streams(const Fork& fork) {
  struct Stop {
    Index position = INT32_MAX;
    std::exception_ptr failure;
  };
  std::array<Stop, Fork::max_streams> stops;
  Threads(steps_[fork.first].threads().count()).run(std::ssize(fork.streams), [&](int64_t stream, int thread) {
    for (const Index position : fork.streams[stream]) {
      StepState& state = steps_[position];
      state.may_poll = thread == 0;
      try {
        launch(position);
        state.check_cancelled();
      } catch (...) {
        stops[stream] = {position, std::current_exception()};
      }
      state.may_poll = true;
      if (stops[stream].failure) return;
    }
  });
  // The other streams have gone on, so the failure that is reported does not depend on which was first in time.
  const Stop& first = *std::ranges::min_element(stops, {}, &Stop::position);
  if (!first.failure) return;
  position_ = first.position;
  std::rethrow_exception(first.failure);
}

}  // namespace treadle
