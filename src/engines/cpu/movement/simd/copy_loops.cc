#include "engines/cpu/movement/copy_loops.h"

#include <algorithm>
#include <cstring>

#include "base/strided_copy.h"
#include "engines/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/movement/simd/copy_loops.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// Copies between one and two times this size as two pieces that overlap. That beats a masked store, which is slow on
// some processors.
template <size_t size>
HWY_INLINE void copy_both_ends(const void* source, size_t bytes, void* target) {
  std::memcpy(target, source, size);
  std::memcpy(static_cast<std::byte*>(target) + bytes - size, static_cast<const std::byte*>(source) + bytes - size,
              size);
}

// Copies up to 64 bytes.
HWY_INLINE void copy_short(const void* source, size_t bytes, void* target) {
  if (bytes >= 32) return copy_both_ends<32>(source, bytes, target);
  if (bytes >= 16) return copy_both_ends<16>(source, bytes, target);
  if (bytes >= 8) return copy_both_ends<8>(source, bytes, target);
  if (bytes >= 4) return copy_both_ends<4>(source, bytes, target);
  if (bytes >= 2) return copy_both_ends<2>(source, bytes, target);
  if (bytes >= 1) std::memcpy(target, source, 1);
}

// The last vector overlaps the one before it.
template <class T>
HWY_INLINE void copy_run(const T* source, int64_t count, T* target) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if (count < lanes) return copy_short(source, count * sizeof(T), target);
  // From this size on, a call is worth its cost.
  if (count >= 32 * lanes) return copy_bytes(target, source, count * sizeof(T));
  for (int64_t index = 0; index + lanes < count; index += lanes)
    hn::StoreU(hn::LoadU(d, source + index), d, target + index);
  hn::StoreU(hn::LoadU(d, source + count - lanes), d, target + count - lanes);
}

template <class T>
void copy_runs(CopyAxis rows, int64_t count, const T* source, T* target) {
  for (int64_t row = 0; row < rows.size; ++row) copy_run(source + row * rows.source, count, target + row * rows.target);
}

template <class T>
void gather_runs(const void* source, std::span<const int64_t> offsets, int64_t length, void* target) {
  const T* from = static_cast<const T*>(source);
  T* to = static_cast<T*>(target);
  if (length == 1) {
#pragma GCC unroll 4
    for (const int64_t offset : offsets) *to++ = from[offset];
    return;
  }
  for (const int64_t offset : offsets) {
    copy_run(from + offset, length, to);
    to += length;
  }
}

template <class T>
void scatter_runs(const void* source, std::span<const int64_t> offsets, int64_t length, void* target) {
  const T* from = static_cast<const T*>(source);
  T* to = static_cast<T*>(target);
  for (const int64_t offset : offsets) {
    if (length == 1) {
      to[offset] = *from;
    } else {
      copy_run(from, length, to + offset);
    }
    from += length;
  }
}

template <class T>
void fill_runs(CopyAxis rows, int64_t count, const T* source, T* target) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t row = 0; row < rows.size; ++row) {
    const auto value = hn::Set(d, source[row * rows.source]);
    T* to = target + row * rows.target;
    if (count < lanes) {
      HWY_ALIGN T copies[hn::MaxLanes(d)];
      hn::Store(value, d, copies);
      copy_short(copies, count * sizeof(T) % sizeof(copies), to);
      continue;
    }
    for (int64_t index = 0; index + lanes < count; index += lanes) hn::StoreU(value, d, to + index);
    hn::StoreU(value, d, to + count - lanes);
  }
}

template <class T>
HWY_NOINLINE void copy_singly(CopyAxis rows, CopyAxis columns, const T* source, T* target) {
  if (columns.size < 8 && rows.size > columns.size) std::swap(rows, columns);
  // Strips keep the lines of a strided side in the cache until all of each is used.
  constexpr int64_t strip = 128;
  for (int64_t first = 0; first < columns.size; first += strip) {
    const int64_t last = std::min(first + strip, columns.size);
    for (int64_t row = 0; row < rows.size; ++row) {
      const T* from = source + row * rows.source;
      T* to = target + row * rows.target;
      for (int64_t column = first; column < last; ++column) to[column * columns.target] = from[column * columns.source];
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Wider vectors would need another round of shuffles for no fewer cache lines.
using BlockTag = hn::CappedTag<uint32_t, 8>;
constexpr int64_t block_width = hn::MaxLanes(BlockTag());

// Loads four elements from `source` and, in a wider vector, the four that lie four rows further on.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const uint32_t* source, [[maybe_unused]] int64_t stride) {
  if constexpr (block_width == 8) {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, source + 4 * stride), hn::LoadU(half, source));
  } else {
    return hn::LoadU(d, source);
  }
}

// Turns `block_width` rows of four into four rows of `block_width`.
HWY_INLINE void transpose_block(const uint32_t* source, int64_t source_stride, uint32_t* target, int64_t stride) {
  const BlockTag d;
  const auto a = load_quads(d, source, source_stride);
  const auto b = load_quads(d, source + source_stride, source_stride);
  const auto c = load_quads(d, source + 2 * source_stride, source_stride);
  const auto e = load_quads(d, source + 3 * source_stride, source_stride);
  const auto low_even = hn::InterleaveLower(d, a, c);
  const auto low_odd = hn::InterleaveLower(d, b, e);
  const auto high_even = hn::InterleaveUpper(d, a, c);
  const auto high_odd = hn::InterleaveUpper(d, b, e);
  hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, target);
  hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, target + stride);
  hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, target + 2 * stride);
  hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, target + 3 * stride);
}

// Squares of 16 use whole cache lines on both sides. The last block of an axis overlaps the one before it.
void transpose_words(CopyAxis rows, CopyAxis columns, const uint32_t* source, uint32_t* target) {
  constexpr int64_t square = 16;
  for (int64_t top = 0; top < rows.size; top += square) {
    for (int64_t left = 0; left < columns.size; left += square) {
      for (int64_t across = left; across < std::min(left + square, columns.size); across += block_width) {
        const int64_t column = std::min(across, columns.size - block_width);
        for (int64_t down = top; down < std::min(top + square, rows.size); down += 4) {
          const int64_t row = std::min(down, rows.size - 4);
          transpose_block(source + column * columns.source + row, columns.source, target + row * rows.target + column,
                          rows.target);
        }
      }
    }
  }
}
// Interleaves three planes, such as those of a colour image. The last vector overlaps the one before it.
template <class D, class T>
void interleave_three(D d, int64_t pixels, const T* source, int64_t plane, T* target) {
  constexpr int64_t lanes = hn::MaxLanes(d);
  for (int64_t next = 0; next < pixels; next += lanes) {
    const T* first = source + std::min(next, pixels - lanes);
    hn::StoreInterleaved3(hn::LoadU(d, first), hn::LoadU(d, first + plane), hn::LoadU(d, first + 2 * plane), d,
                          target + 3 * (first - source));
  }
}

// Splits interleaved pixels into three planes.
template <class D, class T>
void separate_three(D d, int64_t pixels, const T* source, T* target, int64_t plane) {
  constexpr int64_t lanes = hn::MaxLanes(d);
  for (int64_t next = 0; next < pixels; next += lanes) {
    T* first = target + std::min(next, pixels - lanes);
    hn::Vec<D> red;
    hn::Vec<D> green;
    hn::Vec<D> blue;
    hn::LoadInterleaved3(d, source + 3 * (first - target), red, green, blue);
    hn::StoreU(red, d, first);
    hn::StoreU(green, d, first + plane);
    hn::StoreU(blue, d, first + 2 * plane);
  }
}
#endif

template <class T>
void copy_plane(const CopyAxis& rows, const CopyAxis& columns, const void* source, void* target) {
  const T* from = static_cast<const T*>(source);
  T* to = static_cast<T*>(target);
  if (columns.target == 1) {
    if (columns.source == 1) return copy_runs(rows, columns.size, from, to);
    if (columns.source == 0) return fill_runs(rows, columns.size, from, to);
#if HWY_TARGET != HWY_SCALAR
    if constexpr (sizeof(T) == 4) {
      if (rows.source == 1 && rows.size >= 4 && columns.size >= block_width) {
        return transpose_words(rows, columns, from, to);
      }
    }
    if constexpr (sizeof(T) == 1 || sizeof(T) == 4) {
      constexpr hn::CappedTag<T, 32 / sizeof(T)> d;
      constexpr int64_t lanes = hn::MaxLanes(d);
      if (rows.source == 1 && columns.size == 3 && rows.target == 3 && rows.size >= lanes) {
        return interleave_three(d, rows.size, from, columns.source, to);
      }
      if (rows.source == 1 && rows.size == 3 && columns.source == 3 && columns.size >= lanes) {
        return separate_three(d, columns.size, from, to, rows.target);
      }
    }
#endif
  }
  copy_singly(rows, columns, from, to);
}

}  // namespace

CopyLoops copy_loops_of_size(size_t element_size) {
  switch (element_size) {
    case 1: return {copy_plane<uint8_t>, gather_runs<uint8_t>, scatter_runs<uint8_t>};
    case 2: return {copy_plane<uint16_t>, gather_runs<uint16_t>, scatter_runs<uint16_t>};
    case 4: return {copy_plane<uint32_t>, gather_runs<uint32_t>, scatter_runs<uint32_t>};
    default: return {copy_plane<uint64_t>, gather_runs<uint64_t>, scatter_runs<uint64_t>};
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

CopyLoops copy_loops_for(size_t element_size, InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(copy_loops_of_size), HWY_CHOOSE_NEON(copy_loops_of_size),
                      HWY_CHOOSE_AVX2(copy_loops_of_size), HWY_CHOOSE_AVX3(copy_loops_of_size))(element_size);
}

}  // namespace treadle::cpu
#endif
