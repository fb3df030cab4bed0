// Joins the element-wise nodes that the chain kernel can run.
#include "engines/cpu/elements/chain/lowering.h"
#include "engines/cpu/optimizer.h"
#include "treadle/extend/chain.h"
#include "treadle/extend/graph.h"

namespace treadle::cpu {
namespace {

// Each step holds at most one temporary, and a lowered one at most two more, so the slots cannot run out.
constexpr size_t max_chain_steps = 32;
static_assert(max_chain_inputs + max_chain_steps + 2 <= max_chain_slots);

bool can_be_chain_step(const Node& node) {
  // These can fail, and the error must name the right node.
  if ((node.op() == "Div" || node.op() == "Mod") && node.output()->type.dtype != DType::float32) return false;
  return lower_chain(node, InstructionSet::baseline).has_value();
}

}  // namespace

void fuse_elements(Graph& partition) { fuse_chains(partition, {max_chain_inputs, max_chain_steps, can_be_chain_step}); }

}  // namespace treadle::cpu
