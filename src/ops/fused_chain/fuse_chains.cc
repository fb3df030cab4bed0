// Joins element-wise nodes into chains that read their inputs once and write one output.
#include <algorithm>
#include <unordered_set>
#include <vector>

#include "ops/fused_chain/grouping.h"

namespace treadle {
namespace {

bool can_join_chain(const Node& node, const ChainLimits& limits) {
  if (!node.definition().is_elementwise || node.op() == "FusedChain") return false;
  const Type& type = node.output()->type;
  // Shape rules further on may read the elements, which a chain does not work out.
  if (!type.has_rank || type.elements) return false;
  const auto broadcasts = [&](const Value* input) {
    return input == nullptr || (input->type.has_rank && input->type.rank() <= type.rank());
  };
  return std::ranges::all_of(node.inputs(), broadcasts) && limits.accepts(node);
}

}  // namespace

void fuse_chains(Graph& graph, const ChainLimits& limits) {
  std::unordered_set<const Node*> fused;
  const std::vector<Node*> nodes = graph.snapshot();
  for (auto last = nodes.rbegin(); last != nodes.rend(); ++last) {
    if (fused.contains(*last) || !can_join_chain(**last, limits)) continue;
    // A value that is broadcast stays outside, since the chain would compute it again for each copy.
    const Chain chain = gather_chain(**last, limits.inputs, limits.steps, [&](const Node& node) {
      return node.output()->type.same_shape((*last)->output()->type) && can_join_chain(node, limits);
    });
    if (chain.size() == 1) continue;
    fused.insert(chain.begin(), chain.end());
    Builder builder(**last);
    replace_chain(chain, add_fused_node(builder, "FusedChain", chain));
  }
}

}  // namespace treadle
