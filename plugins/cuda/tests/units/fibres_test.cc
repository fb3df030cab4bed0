// The emulator must notice the faults that it is there to find.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "bodies/team.h"
#include "nvidia/block.h"

namespace treadle::cuda {
namespace {

constexpr int block_threads = 64;
constexpr Shared<int> numbers(0, block_threads);

bool has_fault(const std::string& words, const std::function<void()>& thread, int shared_bytes = numbers.end()) {
  const auto fault_in_order = [&](bool is_reversed) {
    return emulator::run_grid({2, block_threads, static_cast<size_t>(shared_bytes), is_reversed}, thread);
  };
  return fault_in_order(false).find(words) != std::string::npos &&
         fault_in_order(true).find(words) != std::string::npos;
}

TEST(Fibres, ATeamAddsUpInEitherOrder) {
  for (const bool is_reversed : {false, true}) {
    std::vector<int64_t> sums(2 * Team::max_size);
    const auto thread = [&] {
      const int64_t index = blockIdx.x * blockDim.x + threadIdx.x;
      sums[index] = Team{Team::max_size}.reduce(index, Sum{});
    };
    EXPECT_EQ(emulator::run_grid({2, Team::max_size, Team::shared_bytes, is_reversed}, thread), "");
    EXPECT_EQ(std::ranges::count(sums, 1023 * 512), 1024);
    EXPECT_EQ(std::ranges::count(sums, 3071 * 512), 1024);
  }
}

TEST(Fibres, ABarrierThatNotAllReachIsAFault) {
  for (const unsigned reaching : {5, 32}) {
    EXPECT_TRUE(has_fault("has ended", [&] {
      if (threadIdx.x < reaching) __syncthreads();
    }));
  }
  const auto wait_at_two_barriers = [] {
    if (threadIdx.x < warp_size) __syncthreads();
    if (threadIdx.x >= warp_size) __syncthreads();
  };
  EXPECT_TRUE(has_fault("but another waits at line", wait_at_two_barriers));
  EXPECT_TRUE(has_fault("has ended", [] {
    if (threadIdx.x != 3) reduce_warp(1.0F, Sum{});
  }));
}

TEST(Fibres, SharedMemoryIsUnsetInEachBlock) {
  EXPECT_TRUE(has_fault("of block 1 reads unset shared memory", [] {
    if (blockIdx.x == 0) numbers.set(threadIdx.x, 1);
    numbers.get(threadIdx.x);
  }));
}

TEST(Fibres, OverrunningAnArrayOrTheBlocksSharedMemoryIsAFault) {
  EXPECT_TRUE(has_fault("overruns", [] { numbers.set(threadIdx.x + 1, 1); }, 2 * numbers.end()));
  EXPECT_TRUE(has_fault("overruns", [] { numbers.set(threadIdx.x, 1); }, numbers.end() - 1));
}

TEST(Fibres, MoreSharedMemoryThanAGpuHasIsAFault) {
  EXPECT_TRUE(has_fault("that much shared memory", [] {}, 100 << 10));
}

TEST(Fibres, AMissingBarrierShowsInOneOfTheOrders) {
  const auto thread = [] {
    if (threadIdx.x == 0) numbers.set(0, 1);
    reduce_warp(1.0F, Sum{});
    numbers.get(0);
  };
  EXPECT_EQ(emulator::run_grid({1, block_threads, numbers.end(), false}, thread), "");
  EXPECT_NE(emulator::run_grid({1, block_threads, numbers.end(), true}, thread), "");
}

}  // namespace
}  // namespace treadle::cuda
