// Cutting work into even parts.
#pragma once

#include <cstdint>

namespace treadle::cpu {

// About 2 us of multiply-adds, and of floats moved: less does not pay for another thread.
inline constexpr int64_t least_piece_work = 1 << 17;
inline constexpr int64_t least_piece_floats = 1 << 13;

// The items in [begin, end).
struct Part {
  int64_t begin;
  int64_t end;

  // One of `parts` whose sizes differ by one at most.
  static Part of(int64_t total, int64_t parts, int64_t index) {
    return {total * index / parts, total * (index + 1) / parts};
  }
  int64_t size() const { return end - begin; }
};

}  // namespace treadle::cpu
