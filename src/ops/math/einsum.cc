// Sums of products in Einstein's notation.

#include "ops/definition.h"
#include "ops/math/definitions.h"
#include "ops/math/einsum_equation.h"
#include "ops/math/einsum_products.h"
#include "ops/math/wide_arithmetic.h"
#include "ops/tensor/broadcast.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

void infer_einsum(Inference& op) {
  Shape ranks;
  for (size_t input = 0; input < op.input_count(); ++input) ranks.push_back(op.input(input).rank());
  const std::string& text = op.attributes().text("equation");
  const EinsumEquation equation = parse_einsum(text, ranks);
  if (!equation.problem.empty()) op.fail("the equation {} {}", quote(text), equation.problem);
  std::vector<Dim> sizes(einsum_label_count, 1);
  for (size_t input = 0; input < op.input_count(); ++input) {
    const std::string& labels = equation.inputs[input];
    const Dims& shape = op.input(input).shape;
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      op.require_equal(shape[axis], shape[labels.find(labels[axis])], "the axes of a diagonal differ in {}", shape);
      Dim& size = sizes[static_cast<size_t>(labels[axis])];
      size = op.broadcast({size}, {shape[axis]}).front();
    }
  }
  Dims shape;
  for (const char label : equation.output) shape.push_back(sizes[static_cast<size_t>(label)]);
  op.set_output(0, std::move(shape));
}

// One loop of the nest: a label's size, and how far it moves in each input and then in the output.
struct EinsumLoop {
  int64_t size = 1;
  Shape strides;
};

std::vector<EinsumLoop> einsum_loops(const Launch& launch) {
  const size_t count = launch.input_count();
  Shape ranks;
  for (size_t input = 0; input < count; ++input) ranks.push_back(launch.input(input).rank());
  const EinsumEquation equation = parse_einsum(launch.attributes().text("equation"), ranks);
  std::vector<EinsumLoop> loops(einsum_label_count, {1, Shape(count + 1, 0)});
  for (size_t operand = 0; operand <= count; ++operand) {
    const std::span<const int64_t> shape = (operand < count ? launch.input(operand) : launch.output(0)).shape;
    const std::string& labels = operand < count ? equation.inputs[operand] : equation.output;
    const Shape strides = broadcast_strides(shape, shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      EinsumLoop& loop = loops[static_cast<size_t>(labels[axis])];
      if (shape[axis] != 1) loop.size = shape[axis];
      loop.strides[operand] += strides[axis];
    }
  }
  std::erase_if(loops, [](const EinsumLoop& loop) { return loop.size == 1; });
  return loops;
}

template <class T>
void add_products(WorkMeter& meter, std::span<const EinsumLoop> loops, InlineVector<T*> operands) {
  if (loops.empty()) {
    // A call for each product is as slow as many multiplications.
    meter.add(16 + std::ssize(operands));
    T product = *operands[0];
    for (size_t input = 1; input + 1 < operands.size(); ++input) product = wrapping_multiply(product, *operands[input]);
    *operands.back() = wrapping_add(*operands.back(), product);
    return;
  }
  for (int64_t index = 0; index < loops[0].size; ++index) {
    add_products(meter, loops.subspan(1), operands);
    for (size_t operand = 0; operand < operands.size(); ++operand) operands[operand] += loops[0].strides[operand];
  }
}

template <class T>
void sum_products(const Launch& launch) {
  std::vector<std::vector<T>> values(launch.input_count() + 1);
  for (size_t input = 0; input < launch.input_count(); ++input) values[input] = read_as<T>(launch.input(input));
  values.back().resize(static_cast<size_t>(launch.output(0).size()));
  InlineVector<T*> operands;
  for (std::vector<T>& operand : values) operands.push_back(operand.data());
  if (std::none_of(values.begin(), values.end(), std::mem_fn(&std::vector<T>::empty))) {
    WorkMeter meter(launch);
    add_products<T>(meter, einsum_loops(launch), operands);
  }
  write_from(values.back(), launch.output(0));
}

void einsum_by_loops(Launch& launch) {
  dtypes::floats.contains(launch.output(0).dtype) ? sum_products<double>(launch) : sum_products<uint64_t>(launch);
}

bool has_diagonal(const std::string& labels) {
  return std::any_of(labels.begin(), labels.end(),
                     [&](char label) { return labels.find(label) != labels.rfind(label); });
}

Values decompose_einsum(Builder& builder, const Node& node) {
  Shape ranks;
  for (const Value* input : node.inputs()) ranks.push_back(input->type.rank());
  // An unknown rank fits no term.
  const EinsumEquation equation = parse_einsum(node.attributes.text("equation"), ranks);
  if (!equation.problem.empty() || !dtypes::floats.contains(node.output()->type.dtype) ||
      std::any_of(equation.inputs.begin(), equation.inputs.end(), has_diagonal)) {
    return {builder.add("DirectEinsum", node.inputs(), node.attributes)};
  }
  return {einsum_by_products(builder, node.inputs(), equation)};
}

}  // namespace

void add_einsum(Registry& registry) {
  OpDefinition einsum{
      .name = "Einsum",
      .inputs = {variadic("inputs", dtypes::numbers, 'T')},
      .outputs = {required("output", dtypes::numbers, 'T')},
      .attributes = {required_attribute("equation", AttributeKind::text)},
      .infer = infer_einsum,
  };
  // What is left of Einsum where matrix products do not serve: diagonals, integers and unknown ranks.
  OpDefinition direct = einsum;
  direct.name = "DirectEinsum";
  direct.reference = einsum_by_loops;
  einsum.decompose = decompose_einsum;
  registry.add_operator(std::move(einsum));
  registry.add_operator(std::move(direct));
}

}  // namespace treadle
