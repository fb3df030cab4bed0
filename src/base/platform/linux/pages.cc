// Moving pages, giving them back, and asking for huge ones.
#include "base/platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace treadle {

std::byte* remap_pages(std::byte* start, size_t bytes, size_t new_bytes) {
  void* address = mremap(start, bytes, new_bytes, MREMAP_MAYMOVE);
  return address == MAP_FAILED ? nullptr : static_cast<std::byte*>(address);
}

void discard_pages(std::byte* start, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t head = -reinterpret_cast<uintptr_t>(start) % page;
  if (bytes >= head + page) madvise(start + head, (bytes - head) / page * page, MADV_DONTNEED);
}

void advise_huge_pages(std::byte* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

}  // namespace treadle
