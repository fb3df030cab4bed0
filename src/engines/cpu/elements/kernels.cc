#include "engines/cpu/elements/families.h"

namespace treadle::cpu {

void add_element_kernels(KernelTable& table) {
  add_chain_kernels(table);
  add_fused_rows_kernel(table);
  add_reduction_kernels(table);
  add_integer_reduction_kernels(table);
  add_extreme_position_kernels(table);
  add_top_element_kernels(table);
  add_running_sum_kernels(table);
  add_image_normalization_kernels(table);
  add_rearranging_kernels(table);
  add_joining_kernels(table);
  add_padding_kernels(table);
  add_gathering_kernels(table);
  add_indexing_kernels(table);
  add_generating_kernels(table);
  add_cache_writing_kernel(table);
  add_resizing_kernels(table);
  add_resized_tap_sum_kernel(table);
  add_grid_sampling_kernel(table);
  // Views need no kernel. They are listed so that the optimiser sees the nodes on both sides of one together.
  for (const char* op : {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"}) {
    table.push_back({op, dtypes::convertible});
  }
}

}  // namespace treadle::cpu
