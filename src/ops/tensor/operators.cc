#include "ops/operators.h"

#include "ops/tensor/definitions.h"

namespace treadle {

OpDefinition mover(const char* name, const std::vector<Slot>& further_inputs, std::vector<AttributeSlot> attributes,
                   void (*rule)(Inference&), void (*kernel)(Launch&)) {
  OpDefinition definition{.name = name,
                          .inputs = {required("data", dtypes::tensors, 'T')},
                          .outputs = {required("output", dtypes::tensors, 'T')},
                          .attributes = std::move(attributes),
                          .infer = rule,
                          .reference = kernel};
  for (const Slot& slot : further_inputs) definition.inputs.push_back(slot);
  return definition;
}

void add_tensor_operators(Registry& registry) {
  add_concat_and_split(registry);
  add_filters(registry);
  add_gathers(registry);
  add_generators(registry);
  add_pads(registry);
  add_repeats(registry);
  add_reverse_sequence(registry);
  add_scatters(registry);
  add_shape_queries(registry);
  add_slice(registry);
  add_transposes(registry);
  add_trilu(registry);
  add_unique(registry);
  add_views(registry);
}

}  // namespace treadle
