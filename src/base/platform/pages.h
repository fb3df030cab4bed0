// Anonymous pages of virtual memory, which start as zeros.
#pragma once

#include <cstddef>
#include <span>

namespace treadle {

inline constexpr size_t huge_page_bytes = size_t{2} << 20;

// These two return null if there is no room. `remap_pages` keeps the contents; on Linux it moves pages to do so, and
// copies nothing.
std::byte* map_pages(size_t bytes);
std::byte* remap_pages(std::byte* start, size_t bytes, size_t new_bytes);
void unmap_pages(std::byte* start, size_t bytes);

// The whole pages in this part of a mapping.
std::span<std::byte> pages_within(std::byte* start, size_t bytes);
// Lets the system take back these pages of a private, anonymous mapping. Their contents are then lost.
void discard_pages(std::span<std::byte> pages);

// Asks for transparent huge pages, which the system may decline. Both arguments are multiples of `huge_page_bytes`.
void advise_huge_pages(std::byte* start, size_t bytes);

}  // namespace treadle
