// Where the indices of a gather or a scatter point. Both kinds of operator address their data in the same two ways.
#pragma once

#include <cstdint>
#include <vector>

#include "treadle/extend/inference.h"

namespace treadle {

// Runs of `length` elements of the data, in the order of the indices.
struct AddressedRuns {
  std::vector<int64_t> offsets;
  int64_t length = 1;
};

// Each index replaces one coordinate of its own position. The rule checks inputs 0 and 1, and the attribute "axis".
void check_element_indices(Inference& op);
AddressedRuns address_elements(const TensorView& data, const TensorView& indices, int64_t axis);

// The last axis of the indices holds coordinates. The rule gives the shape of all that is addressed, if its rank is
// known.
std::optional<Dims> addressed_shape(Inference& op, int64_t batch_rank);
AddressedRuns address_tuples(const TensorView& data, const TensorView& indices, int64_t batch_rank);

}  // namespace treadle
