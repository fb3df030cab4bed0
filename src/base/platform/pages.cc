#include "base/platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace treadle {

std::byte* map_pages(size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address == MAP_FAILED ? nullptr : static_cast<std::byte*>(address);
}

void unmap_pages(std::byte* start, size_t bytes) { munmap(start, bytes); }

std::span<std::byte> pages_within(std::byte* start, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t head = -reinterpret_cast<uintptr_t>(start) % page;
  if (bytes < head) return {};
  return {start + head, (bytes - head) / page * page};
}

}  // namespace treadle
