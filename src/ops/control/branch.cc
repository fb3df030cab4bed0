// If and Case. The plan lowers them to control kernels, so they have rules alone.
#include "graph/findings.h"
#include "graph/structure.h"
#include "ops/control/control.h"

namespace treadle {
namespace {

Type joined_type(Inference& op, std::span<const Graph* const> branches, size_t output) {
  const auto type_in = [&](const Graph* branch) -> const Type& { return branch->outputs()[output]->type; };
  Type joined = type_in(branches.front());
  for (const Graph* branch : branches) {
    require_same_kind(op, joined, type_in(branch), "output", output);
    if (joined.rank() != type_in(branch).rank()) joined = Type::of_unknown_rank(joined.dtype);
  }
  for (size_t axis = 0; axis < joined.shape.size(); ++axis) {
    Dim largest = joined.shape[axis];
    bool is_same = !op.node().findings().owns(largest);
    for (const Graph* branch : branches) {
      is_same = is_same && type_in(branch).shape[axis] == joined.shape[axis];
      largest = max(largest, type_in(branch).shape[axis]);
    }
    if (!is_same) joined.shape[axis] = op.data_dim(largest);
  }
  return joined;
}

void infer_branches(Inference& op) {
  const auto& subgraphs = op.node().subgraphs();
  op.require(!subgraphs.empty(), "it has no branch");
  op.require(op.input_count() == 1 + capture_count(op.node()), "it takes one input beside its captures");
  std::vector<const Graph*> sound;
  for (const auto& branch : subgraphs) {
    op.require(branch->outputs().size() == op.output_count(), "its branches must have {} outputs each, but one has {}",
               op.output_count(), branch->outputs().size());
    infer_subgraph(op, *branch, {});
    if (!branch->failure) sound.push_back(branch.get());
  }
  if (sound.empty()) {
    const Failure& first = *subgraphs.front()->failure;
    op.fail("each of its branches fails, the first at {}: {}", describe(first.origins.front()), first.reason);
  }
  for (size_t output = 0; output < op.output_count(); ++output) op.set_output(output, joined_type(op, sound, output));
}

}  // namespace

void add_branch_operators(Registry& registry) {
  // With `scalar_condition`, as in ONNX, a condition that has not exactly one element is an error.
  registry.add_operator({
      .name = "If",
      .inputs = {required("condition", dtypes::convertible), variadic("captures", dtypes::anything)},
      .outputs = {variadic("results", dtypes::anything)},
      .attributes = {{"captures", 0}, {"scalar_condition", 1}},
      .infer =
          [](Inference& op) {
            op.require(op.node().subgraphs().size() == 2, "it needs two branches");
            infer_branches(op);
          },
      .accepts_unknown_rank = true,
  });
  registry.add_operator({
      .name = "Case",
      .inputs = {required("index", dtypes::indices), variadic("captures", dtypes::anything)},
      .outputs = {variadic("results", dtypes::anything)},
      .attributes = {{"captures", 0}},
      .infer = infer_branches,
      .accepts_unknown_rank = true,
  });
}

}  // namespace treadle
