// `treadle_machine_limits THREADS BYTES` prints two numbers: the float32 operations that so many threads can do in a
// second, and the bytes that they can read in a second from a buffer of that size.
#include <fmt/core.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <thread>
#include <vector>

#include "base/memory.h"
#include "kernels/peak.h"
#include "machine/streams.h"

namespace treadle::cpu {
namespace {

// Other work on the machine can only slow a trial down, so the best one counts. `work` returns how much it has done.
double best_rate(int threads, int trials, const std::function<double(int thread, int trial)>& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> amounts(threads);
  double best = 0;
  Clock::time_point start = Clock::now();
  std::barrier end_of_trial(threads, [&]() noexcept {
    const std::chrono::duration<double> seconds = Clock::now() - start;
    double total = 0;
    for (const double amount : amounts) total += amount;
    best = std::max(best, total / seconds.count());
    start = Clock::now();
  });
  std::vector<std::thread> workers;
  workers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    workers.emplace_back([&, thread] {
      for (int trial = 0; trial < trials; ++trial) {
        amounts[thread] = work(thread, trial);
        end_of_trial.arrive_and_wait();
      }
    });
  }
  for (std::thread& worker : workers) worker.join();
  return best;
}

double operations_per_second(InstructionSet set, int threads) {
  return best_rate(threads, 20, [set](int /*thread*/, int /*trial*/) {
    double operations = 0;
    for (int turn = 0; turn < 5; ++turn) operations += run_multiply_adds(set);
    return operations;
  });
}

// The best of 1 to 8 streams. Each thread reads its own share of the buffer.
double bytes_per_second(InstructionSet set, int threads, size_t bytes) {
  constexpr int most_streams = 8;
  constexpr size_t least_bytes_in_trial = size_t{256} << 20;
  const size_t share = std::max<size_t>(bytes / threads / 4096, 1) * 4096 / sizeof(float);
  const std::shared_ptr<std::byte> buffer = allocate_bytes(threads * share * sizeof(float));
  auto* floats = reinterpret_cast<float*>(buffer.get());
  std::fill_n(floats, threads * share, 1.0F);
  const size_t passes = least_bytes_in_trial / (threads * share * sizeof(float)) + 1;
  return best_rate(threads, 2 * most_streams, [&](int thread, int trial) {
    for (size_t pass = 0; pass < passes; ++pass) {
      read_streams(set, {floats + thread * share, share}, trial % most_streams + 1);
    }
    return static_cast<double>(passes * share * sizeof(float));
  });
}

}  // namespace
}  // namespace treadle::cpu

int main(int count, char** arguments) {
  const auto threads = static_cast<int>(count == 3 ? std::strtol(arguments[1], nullptr, 10) : 0);
  if (threads < 1) {
    fmt::print(stderr, "usage: treadle_machine_limits THREADS BYTES\n");
    return 2;
  }
  using namespace treadle::cpu;
  const InstructionSet set = supported_instruction_sets().front();
  fmt::print("{} {}\n", operations_per_second(set, threads),
             bytes_per_second(set, threads, std::strtoull(arguments[2], nullptr, 10)));
}
