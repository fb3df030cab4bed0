#include "base/strided_copy.h"

#include <algorithm>
#include <cstring>

namespace treadle {
namespace {

// Strides are in bytes here.
struct CopyAxis {
  int64_t size = 1;
  int64_t source = 0;
  int64_t target = 0;
};

// `Bytes` is the size of a run, or 0 if only `run` knows it. Tiles keep both sides of a transpose in the cache.
template <size_t Bytes>
void copy_plane(CopyAxis rows, CopyAxis columns, size_t run, const std::byte* source, std::byte* target) {
  constexpr int64_t tile = 32;
  for (int64_t first_row = 0; first_row < rows.size; first_row += tile) {
    const int64_t last_row = std::min(first_row + tile, rows.size);
    for (int64_t first = 0; first < columns.size; first += tile) {
      const int64_t last = std::min(first + tile, columns.size);
      for (int64_t row = first_row; row < last_row; ++row) {
        for (int64_t column = first; column < last; ++column) {
          std::byte* const to = target + row * rows.target + column * columns.target;
          const std::byte* const from = source + row * rows.source + column * columns.source;
          if constexpr (Bytes == 0) {
            copy_bytes(to, from, run);
          } else {
            std::memcpy(to, from, Bytes);
          }
        }
      }
    }
  }
}

void copy_axes(std::span<const CopyAxis> axes, size_t run, const std::byte* source, std::byte* target) {
  if (axes.size() > 2) {
    for (int64_t index = 0; index < axes[0].size; ++index) {
      copy_axes(axes.subspan(1), run, source + index * axes[0].source, target + index * axes[0].target);
    }
    return;
  }
  const CopyAxis rows = axes.size() == 2 ? axes.front() : CopyAxis{};
  const CopyAxis columns = axes.empty() ? CopyAxis{} : axes.back();
  switch (run) {
    case 1: copy_plane<1>(rows, columns, run, source, target); break;
    case 2: copy_plane<2>(rows, columns, run, source, target); break;
    case 4: copy_plane<4>(rows, columns, run, source, target); break;
    case 8: copy_plane<8>(rows, columns, run, source, target); break;
    case 64: copy_plane<64>(rows, columns, run, source, target); break;
    default: copy_plane<0>(rows, columns, run, source, target);
  }
}

}  // namespace

// glibc copies the sizes between these limits with `rep movsb`. On Zen 3 that is ten times slower if the target lies
// just after the source within a page.
void copy_bytes(void* target, const void* source, size_t bytes) {
  constexpr size_t max_small = 2048;
  constexpr size_t min_large = size_t{1} << 20;
  const uintptr_t distance = reinterpret_cast<uintptr_t>(target) - reinterpret_cast<uintptr_t>(source);
  const bool stalls = distance % 4096 > 0 && distance % 4096 < 64 && bytes < min_large;
  // Going forwards in pieces would overwrite a source that the target starts in.
  const size_t piece = stalls && distance >= bytes ? max_small : bytes;
  for (size_t done = 0; done < bytes; done += piece) {
    std::memmove(static_cast<std::byte*>(target) + done, static_cast<const std::byte*>(source) + done,
                 std::min(piece, bytes - done));
  }
}

Shape row_major_strides(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

void strided_copy(std::span<const int64_t> shape, size_t element_size, const void* source,
                  std::span<const int64_t> source_strides, void* target, std::span<const int64_t> target_strides) {
  auto run = static_cast<int64_t>(element_size);
  InlineVector<CopyAxis> axes;
  for (size_t index = 0; index < shape.size(); ++index) {
    if (shape[index] == 0) return;
    if (shape[index] == 1) continue;
    const CopyAxis axis{shape[index], source_strides[index] * run, target_strides[index] * run};
    if (!axes.empty() && axes.back().source == axis.source * axis.size &&
        axes.back().target == axis.target * axis.size) {
      axes.back() = {axes.back().size * axis.size, axis.source, axis.target};
    } else {
      axes.push_back(axis);
    }
  }
  if (!axes.empty() && axes.back().source == run && axes.back().target == run) {
    run *= axes.back().size;
    axes.pop_back();
  }
  // The axis along which the source is contiguous joins the tiled plane.
  if (axes.size() > 2) {
    CopyAxis* contiguous =
        std::find_if(axes.begin(), axes.end() - 2, [&](CopyAxis axis) { return axis.source == run; });
    if (contiguous != axes.end() - 2) std::rotate(contiguous, contiguous + 1, axes.end() - 1);
  }
  copy_axes(axes, static_cast<size_t>(run), static_cast<const std::byte*>(source), static_cast<std::byte*>(target));
}

}  // namespace treadle
