// Memory whose addresses the host cannot use: each allocation is an inaccessible mapping that stands for a hidden one.
#pragma once

#include <cstddef>
#include <map>

namespace treadle::testing {

class FakeMemory {
 public:
  FakeMemory() = default;
  FakeMemory(const FakeMemory&) = delete;
  FakeMemory& operator=(const FakeMemory&) = delete;
  ~FakeMemory();

  void* allocate(size_t bytes);
  void release(void* address);
  // Null unless the bytes lie within one allocation.
  void* find(const void* address, size_t bytes) const;
  size_t allocated_bytes() const;

 private:
  struct Allocation {
    std::byte* contents;
    size_t bytes;
  };

  std::map<std::byte*, Allocation, std::less<>> allocations_;
};

}  // namespace treadle::testing
