// Checks that the rules of many neural operators make. Their messages use the names of the input slots.
#pragma once

#include <cstddef>
#include <cstdint>

#include "treadle/extend/inference.h"

namespace treadle {

bool all_ranks_known(const Inference& op);

// These give the input's shape.
const Dims& require_rank(const Inference& op, size_t input, int64_t rank);
const Dims& require_rank_at_least(const Inference& op, size_t input, int64_t rank);

// These pass an input that is absent.
void require_shape(Inference& op, size_t input, const Dims& shape);
void require_size(Inference& op, size_t input, Dim size);

// The elements of a value-dependent list of constant length, or as many unknown sizes while they are not known.
Dims listed_dims(Inference& op, size_t input, int64_t count);

// Gives the value of an integer attribute.
int64_t require_positive(const Inference& op, std::string_view attribute);
// The same for a side of a matrix or a block, of which two can be multiplied without overflow.
int64_t require_extent(const Inference& op, std::string_view attribute);

}  // namespace treadle
