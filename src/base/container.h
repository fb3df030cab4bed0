// The bytes of a sequence, optional or map. Holding a list of tensors in one buffer lets control flow, the memory plan
// and copies treat it like any tensor.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "treadle/extend/tensor_view.h"

namespace treadle {

// The length of the `DType::container` tensor that holds these items.
int64_t container_size(std::span<const TensorView> items);
// Strings are copied as views: their bytes stay where they are.
void write_container(std::span<const TensorView> items, void* container);
// Views into `container`. Throws `InputError` if its bytes are not those of a container.
std::vector<TensorView> read_container(const TensorView& container);

}  // namespace treadle
