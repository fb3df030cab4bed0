// Moving pages, giving them back, and asking for huge ones.
#include "base/platform/pages.h"

#include <sys/mman.h>

namespace treadle {

std::byte* remap_pages(std::byte* start, size_t bytes, size_t new_bytes) {
  void* address = mremap(start, bytes, new_bytes, MREMAP_MAYMOVE);
  return address == MAP_FAILED ? nullptr : static_cast<std::byte*>(address);
}

void discard_pages(std::span<std::byte> pages) { madvise(pages.data(), pages.size(), MADV_DONTNEED); }

void advise_huge_pages(std::byte* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

}  // namespace treadle
