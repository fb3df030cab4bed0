#include "engines/cpu/kernel_table.h"
#include "engines/cpu/optimizer.h"

namespace treadle::cpu {

void add_product_kernels(KernelTable& /*table*/) {}
void fuse_products(Graph& /*partition*/) {}
void choose_layouts(Graph& /*partition*/) {}

}  // namespace treadle::cpu
