// Large outputs that the caller has dropped serve the next run. The C library would give their pages back to the
// system, and faulting in new ones takes several times as long as writing them.
#pragma once

#include <cstddef>
#include <memory>

#include "treadle/tensor.h"

namespace treadle {

// It keeps no more than the last run's outputs took, so a session stays within its bound. The outputs may outlive it,
// and be dropped on any thread.
class OutputPool {
 public:
  Tensor take(DType dtype, const Shape& shape);
  void end_run() noexcept;
  void release() noexcept { spares_.reset(); }

 private:
  struct Memory;
  struct Spares;

  std::shared_ptr<Spares> spares_;
  size_t taken_bytes_ = 0;
};

}  // namespace treadle
