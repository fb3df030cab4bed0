#include "engine/tiling.h"

#include <algorithm>
#include <bit>

namespace treadle::cuda {

Shape strides_of(std::span<const int64_t> shape, const StorageFormat& format) {
  Shape strides(shape.size(), 0);
  int64_t stride = 1;
  for (size_t stored = shape.size(); stored-- > 0;) {
    const size_t axis = format.order.empty() ? stored : static_cast<size_t>(format.order[stored]);
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Shape input_strides(const Operands& operands, size_t index) {
  return strides_of(operands.input(index).shape, operands.node().input(index)->format);
}

Shape output_strides(const Operands& operands, size_t index) {
  return strides_of(operands.output(index).shape, operands.node().output(index)->format);
}

Shape broadcast_strides(std::span<const int64_t> shape, const Shape& strides, size_t rank) {
  Shape result(rank, 0);
  for (size_t back = 1; back <= std::min(shape.size(), rank); ++back) {
    if (shape[shape.size() - back] != 1) result[rank - back] = strides[shape.size() - back];
  }
  return result;
}

Shape axes_by_stride(const Shape& strides) {
  Shape axes;
  for (auto axis = std::ssize(strides); axis-- > 0;) {
    axes.insert(std::ranges::find_if(axes, [&](int64_t other) { return strides[other] > strides[axis]; }), axis);
  }
  return axes;
}

Space space_for(std::span<const int64_t> shape, std::span<const Walker> walkers) {
  Space space{.count = 1, .rank = 0, .sizes = {}};
  // The innermost of the axes that the space's last one stands for.
  int64_t inner = 0;
  for (const int64_t axis : axes_by_stride(walkers.front().strides)) {
    if (shape[axis] == 1) continue;
    space.count *= shape[axis];
    const auto continues = [&](const Walker& walker) {
      return walker.strides[axis] == walker.strides[inner] * space.sizes[space.rank - 1];
    };
    if (space.rank > 0 && std::ranges::all_of(walkers, continues)) {
      space.sizes[space.rank - 1] *= shape[axis];
      continue;
    }
    for (const Walker& walker : walkers) {
      if (walker.in_space != nullptr) walker.in_space[space.rank] = walker.strides[axis];
    }
    space.sizes[space.rank++] = shape[axis];
    inner = axis;
  }
  return space;
}

Rows rows_for(int64_t count, int64_t length, bool is_contiguous) {
  constexpr int64_t warp = 32;
  constexpr int64_t largest_block = 1024;
  // So many threads, or blocks, keep a large GPU busy.
  constexpr int64_t many_threads = 16384;
  constexpr int64_t many_blocks = 1024;
  // Where rows lie side by side, it is neighbouring rows that make whole memory transactions.
  if (length <= 8 || (!is_contiguous && (count >= many_threads || length <= 2 * warp))) return {count, 1};
  // Few rows wait for memory, which more threads hide; many rows wait for their reductions.
  const int64_t per_thread = count >= many_blocks ? 8 : 2;
  const auto threads = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length / per_thread)));
  return {count, std::clamp(threads, warp, largest_block)};
}

}  // namespace treadle::cuda
