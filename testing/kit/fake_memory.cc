#include "fake_memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace treadle::testing {
namespace {

constexpr std::align_val_t contents_alignment{64};

}  // namespace

FakeMemory::~FakeMemory() {
  while (!allocations_.empty()) release(allocations_.begin()->first);
}

void* FakeMemory::allocate(size_t bytes) {
  // One byte more keeps the end of an allocation apart from the start of the next.
  void* address = mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  auto* contents = static_cast<std::byte*>(operator new(bytes, contents_alignment));
  // NaN in every float type, so that reading what was never written shows.
  std::memset(contents, 0xff, bytes);
  allocations_[static_cast<std::byte*>(address)] = {contents, bytes};
  return address;
}

void FakeMemory::release(void* address) {
  const Allocation allocation = allocations_.at(static_cast<std::byte*>(address));
  allocations_.erase(static_cast<std::byte*>(address));
  operator delete(allocation.contents, contents_alignment);
  munmap(address, allocation.bytes + 1);
}

void* FakeMemory::find(const void* address, size_t bytes) const {
  const auto after = allocations_.upper_bound(static_cast<const std::byte*>(address));
  if (after == allocations_.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
  return offset <= allocation.bytes && bytes <= allocation.bytes - offset ? allocation.contents + offset : nullptr;
}

size_t FakeMemory::allocated_bytes() const {
  size_t total = 0;
  for (const auto& entry : allocations_) total += entry.second.bytes;
  return total;
}

}  // namespace treadle::testing
