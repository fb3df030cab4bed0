// The micro-kernel: some rows by up to four panels of a product, summed in tiles that fit the registers.
#pragma once

#include <cstdint>

#include "engines/cpu/products/gemm.h"

namespace treadle::cpu {

inline constexpr int64_t tile_rows = 6;
inline constexpr int64_t block_panels = 4;
inline constexpr int64_t block_columns = block_panels * panel_width;

// The members are those of `Product`, moved to the block's first column.
struct Block {
  const float* input;
  const float* weights;
  const float* bias;
  const float* residual;
  float* output;
  // One for each row.
  const int64_t* input_offsets;
  const int64_t* output_offsets;
  int rows;
  int columns;
  std::span<const Run> runs;
  int64_t run_length;
  int64_t panel_stride;
  Activation activation;
  // Where the next block's weights start, in floats from `weights`. They are fetched into the second-level cache at an
  // even pace while this block computes, so that reading and arithmetic overlap. They need not exist.
  int64_t next_weights;

  // For narrow weights, with the block's place in them.
  const NarrowWeights* narrow = nullptr;
  int64_t first_row = 0;
  int64_t first_column = 0;
};

using BlockKernel = void (*)(const Block&);

BlockKernel block_kernel(InstructionSet set);

}  // namespace treadle::cpu
