#include "support/allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace treadle::support {
namespace {

std::atomic<size_t> allocations{0};
// Counts down to the failure; 0 is off.
thread_local size_t countdown = 0;

}  // namespace

size_t allocation_count() { return allocations.load(); }

FailingAllocation::FailingAllocation(size_t skipped) { countdown = skipped + 1; }
FailingAllocation::~FailingAllocation() { countdown = 0; }
bool FailingAllocation::has_failed() const { return countdown == 0; }

}  // namespace treadle::support

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  treadle::support::allocations.fetch_add(1, std::memory_order_relaxed);
  size_t& countdown = treadle::support::countdown;
  return countdown > 0 && --countdown == 0 ? nullptr : std::malloc(bytes);
}

void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
