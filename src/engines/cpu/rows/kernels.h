// The files of this folder: the kernels that each adds, and the steps of `fuse_rows`.
#pragma once

#include "engines/cpu/kernel_table.h"

namespace treadle::cpu {

void add_softmax_kernels(KernelTable& table);
void add_normalization_kernels(KernelTable& table);
void add_rotary_kernel(KernelTable& table);
void add_attention_kernel(KernelTable& table);
void add_recurrent_kernels(KernelTable& table);

void pack_recurrent_weights(Graph& partition);

// Rows are shared out in pieces of at least so many elements: a few microseconds of work.
inline constexpr int64_t least_row_piece = 1 << 13;

}  // namespace treadle::cpu
