// Taking apart the nodes that the engine has kernels for only in pieces.
#include <algorithm>

#include "engine/kernel_table.h"
#include "engine/optimizer.h"
#include "treadle/extend/pattern.h"

namespace treadle::cuda {

bool is_decomposed(const Node& node) {
  return node.definition().decompose && std::ranges::count(decomposed_operators, node.op()) > 0 &&
         check_plain_formats(node);
}

void decompose_without_kernels(Graph& partition) {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (Node* node : partition.snapshot()) {
      // Whatever a decomposition brings is taken apart in turn.
      if (!node->definition().decompose || find_kernel(*node) != nullptr) continue;
      Builder builder(*node);
      replace_node(*node, node->definition().decompose(builder, *node));
      has_changed = true;
    }
  }
  partition.remove_unused();
}

}  // namespace treadle::cuda
