// Host memory that goes back to the system when it is released.
#pragma once

#include <cstddef>
#include <memory>

namespace treadle {

// Set for the address sanitizer: each block, and each buffer of an arena, is an allocation of exactly its size.
#ifdef TREADLE_SEPARATE_BUFFERS
inline constexpr bool separates_buffers = true;
#else
inline constexpr bool separates_buffers = false;
#endif

// Aligned to `buffer_alignment`, unset, and never null. Large blocks are mapped, on huge pages where the system gives
// them. Throws `LimitError` if there is no room.
std::shared_ptr<std::byte> allocate_bytes(size_t bytes);

// For tensors, which come and go with every run: the C library's heap reuses their pages instead of faulting in new
// ones.
std::shared_ptr<std::byte> allocate_from_heap(size_t bytes);

}  // namespace treadle
