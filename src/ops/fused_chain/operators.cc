#include "ops/operators.h"

#include "ops/definition.h"
#include "treadle/extend/chain.h"

namespace treadle {
namespace {

// Element types and each step's attributes are checked by whatever runs the steps: a kernel, or their own definitions.
void check_chain_program(const Inference& op) {
  const Texts& operators = op.attributes().texts("operators");
  const Integers& counts = op.attributes().integers("operand_counts");
  const Integers& operands = op.attributes().integers("operands");
  op.require(!operators.empty() && operators.size() == counts.size(), "has {} operators but {} operand counts",
             operators.size(), counts.size());

  InlineVector<bool, 64> is_read(op.input_count() + operators.size() - 1, false);
  size_t position = 0;
  for (size_t step = 0; step < operators.size(); ++step) {
    const OpDefinition& definition = op.node().graph().definition(operators[step]);
    op.require(definition.is_elementwise && definition.name != op.node().op(), "step {} is {}, which cannot be fused",
               step, operators[step]);
    op.require(counts[step] > 0 && counts[step] <= std::ssize(operands) - static_cast<int64_t>(position),
               "step {} lacks operands", step);
    for (int64_t index = 0; index < counts[step]; ++index) {
      const int64_t operand = operands[position++];
      if (operand == absent_operand && index > 0) continue;
      op.require(operand >= 0 && operand < static_cast<int64_t>(op.input_count() + step),
                 "step {} reads value {}, which does not come before it", step, operand);
      is_read[operand] = true;
    }
  }
  op.require(position == operands.size(), "has {} operands but its steps take {}", operands.size(), position);
  // The output's shape is the broadcast of all inputs only if each of them reaches it.
  for (size_t value = 0; value < is_read.size(); ++value) op.require(is_read[value], "no step reads value {}", value);
}

void infer_chain(Inference& op) {
  if (!op.is_running()) check_chain_program(op);
  Dims shape;
  for (size_t index = 0; index < op.input_count(); ++index) {
    op.require(op.has_input(index), "input {} is absent", index);
    if (!op.input(index).has_rank) return;
    shape = op.broadcast(shape, op.input(index).shape);
  }
  op.set_output(0, shape);
}

Values decompose_chain(Builder& builder, const Node& node) {
  Values values = node.inputs();
  for (const ChainStep& step : decode_chain(node.attributes)) {
    Values operands;
    for (const int64_t operand : step.operands) {
      operands.push_back(operand == absent_operand ? nullptr : values[operand]);
    }
    values.push_back(builder.add(step.op, operands, step.attributes));
  }
  return {values.back()};
}

}  // namespace

void add_fused_chain_operators(Registry& registry) {
  // Element-wise operators that run as one, so that their intermediate values never leave the cache.
  registry.add_operator({
      .name = "FusedChain",
      .inputs = {variadic("inputs", dtypes::convertible)},
      .outputs = {required("output", dtypes::convertible)},
      .attributes = {required_attribute("operators", AttributeKind::texts),
                     required_attribute("operand_counts", AttributeKind::integers),
                     required_attribute("operands", AttributeKind::integers),
                     required_attribute("dtype", AttributeKind::integer)},
      .output_dtype = [](Inference& op, size_t /*output*/) { return op.attributes().dtype("dtype"); },
      .infer = infer_chain,
      .decompose = decompose_chain,
      .accepts_unknown_rank = true,
      .is_elementwise = true,
      .has_open_attributes = true,
  });
}

}  // namespace treadle
