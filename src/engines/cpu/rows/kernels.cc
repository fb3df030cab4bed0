#include "engines/cpu/rows/kernels.h"

#include "engines/cpu/optimizer.h"

namespace treadle::cpu {

void add_row_kernels(KernelTable& table) {
  add_softmax_kernels(table);
  add_normalization_kernels(table);
  add_rotary_kernel(table);
  add_attention_kernel(table);
  add_recurrent_kernels(table);
}

void fuse_rows(Graph& partition) { pack_recurrent_weights(partition); }

}  // namespace treadle::cpu
