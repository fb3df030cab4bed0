// Makes a large allocation fail as it would on a full machine. The address sanitizer's own `new` would abort instead.
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

// libFuzzer allocates through these too, and its corpus takes about 22 MB.
constexpr size_t largest_allocation = size_t{32} << 20;

void* allocate_or_null(size_t bytes, size_t alignment) {
  void* block = nullptr;
  return bytes <= largest_allocation && posix_memalign(&block, alignment, bytes) == 0 ? block : nullptr;
}

void* allocate(size_t bytes, size_t alignment = alignof(std::max_align_t)) {
  void* block = allocate_or_null(bytes, alignment);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace

void* operator new(size_t bytes) { return allocate(bytes); }
void* operator new[](size_t bytes) { return allocate(bytes); }
void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return allocate_or_null(bytes, static_cast<size_t>(alignment));
}

// The sanitizer's `delete` frees what `posix_memalign` gave here. Clang links libFuzzer's C++ library ahead of the
// sanitizer.
extern "C" const char* __asan_default_options() {
  return "alloc_dealloc_mismatch=0:verify_asan_link_order=0:allocator_may_return_null=1";
}
