// Trees rewritten so that every step of a walk is the same few instructions, with no branch to mispredict.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ops/classical/forest.h"

namespace treadle::cpu {

// Goes to `next[1]` if `value <= threshold`, and otherwise, as for NaN, to `next[0]`. The value is a feature, or its
// negation: that turns the comparison round and keeps NaN's side, so all of ONNX's modes reduce to this one.
template <class T>
struct Fork {
  static constexpr uint32_t negated = uint32_t{1} << 31;

  T threshold;
  // A feature's index, perhaps with `negated`.
  uint32_t feature;
  std::array<uint32_t, 2> next;
};

struct TreeEntry {
  uint32_t fork;
  // The most steps that a walk takes to a leaf.
  uint32_t depth;
};

template <class T>
struct ForkTable {
  // Fork `i` is leaf `i` for as many as there are leaves. It leads to itself, so walks of unequal length can share a
  // loop.
  std::vector<Fork<T>> forks;
  std::vector<TreeEntry> trees;
};

// For float and double features.
template <class T>
ForkTable<T> make_fork_table(const Forest& forest);

}  // namespace treadle::cpu
