// POSIX can neither move pages nor ask for huge ones.
#include "base/platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/arithmetic.h"

namespace treadle {

std::byte* remap_pages(std::byte* start, size_t bytes, size_t new_bytes) {
  const auto whole_pages = [page = sysconf(_SC_PAGESIZE)](size_t size) {
    return round_up(static_cast<int64_t>(size), page);
  };
  const int64_t spare = whole_pages(bytes) - whole_pages(new_bytes);
  if (spare > 0) unmap_pages(start + whole_pages(new_bytes), spare);
  if (spare >= 0) return start;
  std::byte* larger = map_pages(new_bytes);
  if (larger == nullptr) return nullptr;
  std::memcpy(larger, start, bytes);
  unmap_pages(start, bytes);
  return larger;
}

// New pages take the place of the old. If the system refuses, those only stay in use.
void discard_pages(std::span<std::byte> pages) {
  if (pages.empty()) return;
  static_cast<void>(
      mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

void advise_huge_pages(std::byte* /*start*/, size_t /*bytes*/) {}

}  // namespace treadle
