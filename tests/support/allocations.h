// Watches the test program's calls of `operator new`, those from the library included.
#pragma once

#include <cstddef>

namespace treadle::support {

// By all threads, since the program started.
size_t allocation_count();

// Makes this thread's next allocation after `skipped` more throw `std::bad_alloc`, unless the object has gone by then.
class FailingAllocation {
 public:
  explicit FailingAllocation(size_t skipped);
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;
  ~FailingAllocation();

  bool has_failed() const;
};

}  // namespace treadle::support
