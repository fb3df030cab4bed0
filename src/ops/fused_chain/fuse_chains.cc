// Joins element-wise nodes into chains that read their inputs once and write one output.
#include <algorithm>
#include <unordered_set>
#include <vector>

#include "treadle/extend/chain.h"
#include "treadle/extend/pattern.h"

namespace treadle {
namespace {

using Nodes = std::vector<Node*>;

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

template <class T>
bool holds(const std::vector<T*>& items, const T* item) {
  return std::ranges::find(items, item) != items.end();
}

Values inputs_of_chain(const Nodes& chain) {
  Values inputs;
  for (const Node* node : chain) {
    for (Value* input : node->inputs()) {
      if (input != nullptr && !holds(chain, input->producer()) && !holds(inputs, input)) inputs.push_back(input);
    }
  }
  return inputs;
}

// A value that is broadcast stays outside, since the chain would compute it again for each copy.
bool can_be_inside(const Value& value, const Nodes& chain, const ChainLimits& limits) {
  return value.producer() != nullptr && !value.is_graph_output() &&
         value.type.same_shape(chain.back()->output()->type) &&
         std::ranges::all_of(value.users(), [&](const Node* user) { return holds(chain, user); }) &&
         can_join_chain(*value.producer(), limits);
}

// A producer joins only after all its users, so putting it first keeps the chain in an order in which it can run.
bool grow_chain(Nodes& chain, const ChainLimits& limits) {
  for (const Value* input : inputs_of_chain(chain)) {
    if (!can_be_inside(*input, chain, limits)) continue;
    chain.insert(chain.begin(), input->producer());
    if (inputs_of_chain(chain).size() <= limits.inputs) return true;
    chain.erase(chain.begin());
  }
  return false;
}

void replace_chain(const Nodes& chain) {
  Node& last = *chain.back();
  const Values inputs = inputs_of_chain(chain);
  Builder builder(last);
  builder.origins.clear();
  Values values = inputs;
  std::vector<ChainStep> steps;
  for (const Node* node : chain) {
    ChainStep& step = steps.emplace_back(ChainStep{node->op(), {}, node->attributes});
    for (const Value* input : node->inputs()) {
      step.operands.push_back(input != nullptr ? std::ranges::find(values, input) - values.begin() : absent_operand);
    }
    values.push_back(node->output());
    for (const Origin& origin : node->origins) {
      if (std::ranges::count(builder.origins, origin) == 0) builder.origins.push_back(origin);
    }
  }
  Attributes attributes = encode_chain(steps);
  attributes.set({"dtype", last.output()->type.dtype});
  replace_node(last, {builder.add("FusedChain", inputs, attributes)});
  for (auto node = chain.rbegin() + 1; node != chain.rend(); ++node) builder.graph().erase(**node);
}

}  // namespace

void fuse_chains(Graph& graph, const ChainLimits& limits) {
  std::unordered_set<const Node*> fused;
  const Nodes nodes = graph.snapshot();
  for (auto last = nodes.rbegin(); last != nodes.rend(); ++last) {
    if (fused.contains(*last) || !can_join_chain(**last, limits)) continue;
    Nodes chain = {*last};
    while (chain.size() < limits.steps && grow_chain(chain, limits)) fused.insert(chain.front());
    if (chain.size() > 1) replace_chain(chain);
  }
}

}  // namespace treadle
