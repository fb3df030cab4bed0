// Lets a cancel reach a reference kernel whose work can be far larger than its operands.
#pragma once

#include <cstdint>

#include "treadle/extend/kernel.h"

namespace treadle {

class WorkMeter {
 public:
  explicit WorkMeter(const Launch& launch) : launch_(launch) {}

  // Counts one turn of a loop, which took about so many multiplications. Throws `Cancelled` if the run is.
  void add(int64_t work) {
    unchecked_ += work + 1;
    if (unchecked_ < work_between_checks) return;
    unchecked_ = 0;
    launch_.check_cancelled();
  }

 private:
  // Some milliseconds.
  static constexpr int64_t work_between_checks = int64_t{1} << 20;

  const Launch& launch_;
  int64_t unchecked_ = 0;
};

}  // namespace treadle
