// Chains of element-wise operators that run as one FusedChain node: their programs, and how an engine forms them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "treadle/extend/attributes.h"

namespace treadle {

class Graph;
class Node;

// Stands for an optional operand that is left out.
inline constexpr int64_t absent_operand = -1;

// One element-wise operator. Operands number the node's inputs first, then the results of the steps. The last step's
// result is the node's output.
struct ChainStep {
  std::string op;
  Integers operands;
  Attributes attributes;
};

// `operators` and `operand_counts` have an item for each step, `operands` joins their lists, and a step's own
// attributes carry its position, as in "2.alpha".
Attributes encode_chain(std::span<const ChainStep> steps);
// The attributes must have passed the operator's rule.
std::vector<ChainStep> decode_chain(const Attributes& attributes);

// What an engine's chain kernel can take.
struct ChainLimits {
  size_t inputs = 0;
  size_t steps = 0;
  // Asked about element-wise nodes of known rank.
  std::function<bool(const Node&)> accepts;
};

// Joins element-wise nodes into chains that read their inputs once and write one output.
void fuse_chains(Graph& graph, const ChainLimits& limits);

}  // namespace treadle
