// The kernels of this folder, by the file that adds them to the table.
#pragma once

#include "engines/cpu/kernel_table.h"

namespace treadle::cpu {

void add_chain_kernels(KernelTable& table);
void add_fused_rows_kernel(KernelTable& table);
void add_reduction_kernels(KernelTable& table);
void add_integer_reduction_kernels(KernelTable& table);
void add_extreme_position_kernels(KernelTable& table);
void add_top_element_kernels(KernelTable& table);
void add_running_sum_kernels(KernelTable& table);
void add_image_normalization_kernels(KernelTable& table);
void add_rearranging_kernels(KernelTable& table);
void add_joining_kernels(KernelTable& table);
void add_padding_kernels(KernelTable& table);
void add_gathering_kernels(KernelTable& table);
void add_indexing_kernels(KernelTable& table);
void add_generating_kernels(KernelTable& table);
void add_cache_writing_kernel(KernelTable& table);
void add_resizing_kernels(KernelTable& table);
void add_resized_tap_sum_kernel(KernelTable& table);
void add_grid_sampling_kernel(KernelTable& table);

}  // namespace treadle::cpu
