#include "treadle/extend/chain.h"

#include <utility>

namespace treadle {
namespace {

std::string prefix_of_step(size_t position) { return std::to_string(position) + "."; }

}  // namespace

Attributes encode_chain(std::span<const ChainStep> steps) {
  Attributes attributes;
  Texts operators;
  Integers counts;
  Integers operands;
  for (const ChainStep& step : steps) {
    for (Attribute attribute : step.attributes) {
      attribute.name.insert(0, prefix_of_step(operators.size()));
      attributes.set(std::move(attribute));
    }
    operators.push_back(step.op);
    counts.push_back(std::ssize(step.operands));
    operands.insert(operands.end(), step.operands.begin(), step.operands.end());
  }
  attributes.set({"operators", std::move(operators)});
  attributes.set({"operand_counts", std::move(counts)});
  attributes.set({"operands", std::move(operands)});
  return attributes;
}

std::vector<ChainStep> decode_chain(const Attributes& attributes) {
  std::vector<ChainStep> steps;
  auto next = attributes.integers("operands").begin();
  for (const std::string& op : attributes.texts("operators")) {
    const std::string prefix = prefix_of_step(steps.size());
    const int64_t count = attributes.integers("operand_counts")[steps.size()];
    ChainStep& step = steps.emplace_back(ChainStep{op, Integers(next, next + count), {}});
    next += count;
    for (const Attribute& stored : attributes) {
      if (!stored.name.starts_with(prefix)) continue;
      Attribute attribute = stored;
      attribute.name.erase(0, prefix.size());
      step.attributes.set(std::move(attribute));
    }
  }
  return steps;
}

}  // namespace treadle
