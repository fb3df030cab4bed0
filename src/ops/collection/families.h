// The operators on sequences, optionals and strings, one function for each file.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_sequence_editing(Registry& registry);
void add_sequence_splitting(Registry& registry);
void add_optionals(Registry& registry);
void add_string_operators(Registry& registry);
void add_string_normalizer(Registry& registry);
void add_tf_idf_vectorizer(Registry& registry);

}  // namespace treadle
