// The micro-kernel for weights that are stored in fewer bits than float32, and widened as they are used.
#pragma once

#include <cstdint>

#include "engines/cpu/products/block.h"
#include "treadle/dtype.h"

namespace treadle::cpu {

// A slice of the sum starts at a multiple of this, so at the start of a word.
inline constexpr int64_t narrow_slice_unit = 8;

// The most depth that one call takes. Widened weights go to the stack, and for few rows they must stay in the
// first-level cache; a single row uses them straight from registers.
constexpr int64_t most_narrow_depth(int64_t rows) {
  if (rows == 1) return 4096;
  return rows <= 4 * tile_rows ? 96 : 256;
}

// All three arrays are in panels, and mean what the inputs of QuantizedLinear do. float16 has only codes.
struct NarrowWeights {
  DType dtype = DType::float16;
  const void* codes = nullptr;
  const float* scales = nullptr;
  const float* zero_points = nullptr;
  int64_t depth = 0;
  int64_t block_size = 1;
};

// Does what `multiply_block` would if the block's weights, of which it has one run, were those at this place.
using NarrowBlockKernel = void (*)(BlockKernel multiply_block, Block block, const NarrowWeights& weights,
                                   int64_t first_row, int64_t first_column);

NarrowBlockKernel narrow_block_kernel(InstructionSet set);

}  // namespace treadle::cpu
