// Where the indices of a gather or a scatter point. Both kinds of operator address their data in the same two ways.
#pragma once

#include <cstdint>
#include <functional>

#include "treadle/extend/inference.h"

namespace treadle {

// There are `count` runs of `length` elements of the data.
struct AddressedRuns {
  int64_t count = 0;
  int64_t length = 1;
  // Gives the offset of one run after another, in the order of the indices. Throws for an index that is out of range.
  std::function<int64_t()> next;
};

// Each index replaces one coordinate of its own position. The rule checks their shape against input 0, and the
// attribute "axis".
void check_element_indices(Inference& op, const Dims& indices);
AddressedRuns address_elements(const TensorView& data, const TensorView& indices, int64_t axis);

// The last axis of the indices holds coordinates. The rule gives the shape of all that is addressed, if its rank is
// known.
std::optional<Dims> addressed_shape(Inference& op, int64_t batch_rank);
AddressedRuns address_tuples(const TensorView& data, const TensorView& indices, int64_t batch_rank);

// The rest of a scatter's rule: checks the attribute "reduction" and the updates, and sets the output.
void check_scatter(Inference& op, const Dims& addressed);

}  // namespace treadle
