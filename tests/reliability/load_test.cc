// Many threads, forks and idleness.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <chrono>
#include <ctime>
#include <fstream>
#include <random>
#include <thread>

#include "reliability/workload.h"

namespace treadle::support {
namespace {

class Load : public ::testing::Test {
 protected:
  Load() {
    Session alone(model, {.threads = 1});
    for (const Shape& sizes : std::vector<Shape>{{4, 200}, {1, 1}, {1, 17}, {2, 5}, {3, 33}, {0, 4}, {5, 2}, {1, 64}}) {
      expected.push_back(alone.run(inputs.emplace_back(mixed_inputs(sizes[0], sizes[1]))));
    }
  }

  bool is_right(auto& runner, size_t index) const { return have_same_bits(runner.run(inputs[index]), expected[index]); }

  // The child uses the model's idle sessions and a new one, and is ended if it hangs.
  bool child_works() const {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      Session session(model, {.threads = 3});
      _exit(is_right(model, largest) && is_right(session, largest) ? 0 : 1);
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  // Large enough to be shared among threads.
  static constexpr size_t largest = 0;
  const Model model = mixed_model();
  std::vector<Tensors> inputs;
  std::vector<Tensors> expected;
};

int64_t resident_bytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST_F(Load, SixteenThreadsGiveTheBitsOfOneInFlatMemory) {
  constexpr int thread_count = 16;
  const int runs_each = is_stress_test() ? 100'000 / thread_count : 50;
  std::atomic<int> wrong{0};
  std::vector<int64_t> resident;
  std::barrier measure(thread_count, [&]() noexcept { resident.push_back(resident_bytes()); });
  const auto work = [&](int thread) {
    std::minstd_rand random(thread + 1);
    Session session(model, {.threads = 1 + thread % 3});
    wrong += is_right(session, largest) ? 0 : 1;
    const size_t used = session.memory_used();
    for (int run = 0; run < runs_each; ++run) {
      if (run == runs_each / 5) measure.arrive_and_wait();
      const size_t index = random() % inputs.size();
      wrong += (thread % 2 == 0 ? is_right(session, index) : is_right(model, index)) ? 0 : 1;
    }
    EXPECT_LE(session.memory_used(), used + 4096);
    measure.arrive_and_wait();
  };
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) threads.emplace_back(work, thread);
  threads.clear();
  EXPECT_EQ(wrong, 0);
  // A leak of 100 bytes a run would show. The short form ends before the heaps of the threads have settled.
  if (is_stress_test()) {
    EXPECT_LT(resident[1] - resident[0], 8'000'000);
  }
}

TEST_F(Load, ACancelFromAnotherThreadEndsARunOrNothing) {
  Session session(model, {.threads = 2});
  const std::jthread canceller([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(300))) session.cancel();
  });
  for (size_t run = 0; run < 200; ++run) {
    const std::string error = error_of([&] { EXPECT_TRUE(is_right(session, run % inputs.size())); });
    EXPECT_THAT(error, ::testing::AnyOf("no error", "the run was cancelled"));
  }
}

TEST_F(Load, AChildForkedAfterARunWorks) {
  Session session(model, {.threads = 3});
  ASSERT_TRUE(is_right(session, largest));
  EXPECT_TRUE(child_works());
  EXPECT_TRUE(is_right(session, largest));
}

TEST_F(Load, AChildForkedDuringARunWorks) {
  std::atomic<bool> is_busy{false};
  const std::jthread worker([&](const std::stop_token& stop) {
    for (Session session(model, {.threads = 3}); !stop.stop_requested(); is_busy = true) {
      EXPECT_TRUE(is_right(session, largest) && is_right(model, largest));
    }
  });
  while (!is_busy) std::this_thread::yield();
  for (int child = 0; child < (is_stress_test() ? 300 : 10); ++child) EXPECT_TRUE(child_works());
}

TEST_F(Load, AnIdleProcessUsesNoCpu) {
  Session session(model, {.threads = 3});
  ASSERT_TRUE(is_right(session, largest));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  // In processor time, which other work on the machine cannot lengthen. One spinning worker would take ten times this.
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC * 3 / 100);
}

}  // namespace
}  // namespace treadle::support
