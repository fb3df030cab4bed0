// The program of a FusedChain node, and how its attributes hold it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "treadle/extend/attributes.h"

namespace treadle {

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

}  // namespace treadle
