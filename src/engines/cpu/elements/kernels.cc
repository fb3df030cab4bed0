#include "engines/cpu/kernel_table.h"
#include "engines/cpu/optimizer.h"

namespace treadle::cpu {

void add_element_kernels(KernelTable& /*table*/) {}
void fuse_elements(Graph& /*partition*/) {}

}  // namespace treadle::cpu
