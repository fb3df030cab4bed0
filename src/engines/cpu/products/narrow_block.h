// The micro-kernels for weights that are stored in fewer bits than float32.
#pragma once

#include <cstdint>

#include "engines/cpu/products/block.h"
#include "engines/cpu/products/byte_rounding.h"
#include "ops/fused_product/quantized_weights.h"

namespace treadle::cpu {

// A slice of the sum starts at a multiple of this, so at the start of a word.
inline constexpr int64_t narrow_slice_unit = codes_per_word;

// The most depth that the widening kernel takes. Widened weights go to the stack, and for few rows they must stay in
// the first-level cache; a single row uses them straight from registers.
constexpr int64_t most_widened_depth(int64_t rows) {
  if (rows == 1) return 4096;
  return rows <= 4 * tile_rows ? 96 : 256;
}

// What a kernel needs beside its `Block`. The arrays mean what the inputs of QuantizedLinear or ByteLinear do.
struct NarrowWeights {
  BlockKernel kernel = nullptr;
  // Of one call, in the units of `Product::run_length`.
  int64_t most_depth = most_block_size;
  const float* scales = nullptr;

  // For weights in blocks, whose scales and zero points are in panels too. float16 has neither.
  DType dtype = DType::float16;
  const void* codes = nullptr;
  const float* zero_points = nullptr;
  int64_t depth = 0;
  int64_t block_size = 1;
  // Of the whole product: the order of a sum must not depend on how threads cut the rows.
  bool is_one_row = false;

  // For the product of bytes.
  const int32_t* byte_zero_points = nullptr;
  const int32_t* code_sums = nullptr;
  ByteScale input = {};
  // The kernel's own note on the columns in hand.
  std::span<const Run> saturating_steps = {};
};

// Reads `codes`, and multiplies them as floats. It takes a single run.
BlockKernel widening_block_kernel(InstructionSet set);

// The other two multiply integers. They count the input and the weights in words of 32 bits, as if those were floats.

// Words of four unsigned bytes by words of four signed ones.
BlockKernel byte_block_kernel(InstructionSet set);
// Rows of `RoundedGroup` by words of eight nibbles, in blocks of whole groups.
BlockKernel nibble_block_kernel(InstructionSet set);

}  // namespace treadle::cpu
