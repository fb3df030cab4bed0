// GatherElements and ScatterElements joined with the Expand that makes their indices, which is then never written out.
#include "ops/definition.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/index_offsets.h"
#include "ops/tensor/mover.h"
#include "treadle/extend/builder.h"

namespace treadle {
namespace {

// The last input is the shape that the indices are broadcast with.
std::optional<Dims> broadcast_index_shape(Inference& op, size_t shape_input) {
  const std::optional<Dims> target = dim_list(op, shape_input);
  if (!target) return std::nullopt;
  for (const Dim size : *target) op.require_at_most(0, size, "the target shape {} has a negative size", *target);
  const Dims shape = op.broadcast(op.input(1).shape, *target);
  check_element_indices(op, shape);
  return shape;
}

void infer_broadcast_gather(Inference& op) {
  const std::optional<Dims> shape = broadcast_index_shape(op, 2);
  shape ? op.set_output(0, *shape) : set_rank_only(op, op.input(0).rank());
}

void infer_broadcast_scatter(Inference& op) {
  if (const std::optional<Dims> shape = broadcast_index_shape(op, 3)) check_scatter(op, *shape);
  same_shape_as_input(op);
}

Values with_expanded_indices(Builder& graph, const Node& node) {
  Values inputs = node.inputs();
  inputs[1] = graph.add("Expand", {inputs[1], inputs.back()});
  inputs.pop_back();
  return {graph.add(inputs.size() == 2 ? "GatherElements" : "ScatterElements", inputs, node.attributes)};
}

}  // namespace

void add_broadcast_indexing(Registry& registry) {
  const Slot indices = required("indices", dtypes::indices);
  const Slot shape = required("shape", DType::int64).value_dependent();
  for (OpDefinition definition :
       {mover("BroadcastGatherElements", {indices, shape}, {{"axis", 0}}, infer_broadcast_gather, nullptr),
        mover("BroadcastScatterElements", {indices, required("updates", dtypes::tensors, 'T'), shape},
              {{"axis", 0}, {"reduction", "none"}}, infer_broadcast_scatter, nullptr)}) {
    definition.decompose = with_expanded_indices;
    registry.add_operator(std::move(definition));
  }
}

}  // namespace treadle
