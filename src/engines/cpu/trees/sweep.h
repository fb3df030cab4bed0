// A small tree over a block of samples: vectors take every fork for all of them sooner than each can walk its own path.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engines/cpu/instruction_set.h"
#include "engines/cpu/trees/fork_table.h"

namespace treadle::cpu {

// Samples that go through a tree while it is in the cache.
inline constexpr int64_t block_samples = 64;
inline constexpr uint32_t most_swept_depth = 32;

// A fork, which comes after its high subtree and then its low one. Each leaves on a stack the leaf of every sample.
struct SweepStep {
  enum class Leaves : uint8_t { neither, low, high, both };

  int32_t bound;
  uint32_t probe;
  // Which sides are leaves, and their `bound`s.
  Leaves leaves;
  int32_t low;
  int32_t high;
};

// The steps of each tree. None for a tree that is better walked.
std::vector<std::vector<SweepStep>> plan_sweeps(const ForkTable<float>& table);

// A step costs a block about what two and a half steps of a walk cost one sample.
constexpr bool sweep_pays(int64_t steps, int64_t depth, int64_t samples) {
  return steps > 0 && 5 * steps <= 2 * depth * samples;
}

// Writes the `bound` of each sample's leaf. Reads the keys of a whole block, whose groups lie `group_stride` apart.
using Sweep = void(std::span<const SweepStep> steps, const int32_t* keys, int64_t group_stride, int32_t* leaves);

// Null where there are no vectors.
Sweep* sweep_for(InstructionSet set);

}  // namespace treadle::cpu
