// The groups of operators that move data.
#pragma once

#include <vector>

#include "treadle/extend/operator.h"
#include "treadle/registry.h"

namespace treadle {

// An operator whose first input, "data", and whose one output are of any one type, the group 'T'.
OpDefinition mover(const char* name, const std::vector<Slot>& further_inputs, std::vector<AttributeSlot> attributes,
                   void (*rule)(Inference&), void (*kernel)(Launch&));

void add_concat_and_split(Registry& registry);
void add_filters(Registry& registry);
void add_gathers(Registry& registry);
void add_generators(Registry& registry);
void add_pads(Registry& registry);
void add_repeats(Registry& registry);
void add_reverse_sequence(Registry& registry);
void add_scatters(Registry& registry);
void add_shape_queries(Registry& registry);
void add_slice(Registry& registry);
void add_transposes(Registry& registry);
void add_trilu(Registry& registry);
void add_unique(Registry& registry);
void add_views(Registry& registry);

}  // namespace treadle
