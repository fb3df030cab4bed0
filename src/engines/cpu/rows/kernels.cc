#include "engines/cpu/kernel_table.h"
#include "engines/cpu/optimizer.h"

namespace treadle::cpu {

void add_row_kernels(KernelTable& /*table*/) {}
void fuse_rows(Graph& /*partition*/) {}

}  // namespace treadle::cpu
