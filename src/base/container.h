// The bytes of a sequence, optional or map. Holding a list of tensors in one buffer lets control flow, the memory plan
// and copies treat it like any tensor.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "treadle/extend/tensor_view.h"

namespace treadle {

// The length of the `DType::container` tensor that holds these items.
int64_t container_size(std::span<const TensorView> items);
// Strings are copied as views: their bytes stay where they are.
void write_container(std::span<const TensorView> items, void* container);
// Starts an item at `place`, and moves that past it. Returns the item, whose data the caller then writes.
TensorView append_item(DType dtype, std::span<const int64_t> shape, std::byte*& place);
void write_items(std::span<const TensorView> items, void* start);
// Items that those two have written, or that have been moved, are part of a container only after this. The container
// has `size` bytes, and is whole up to `from`.
void link_items(void* container, int64_t from, int64_t size);

// These three trust the bytes, which `for_each_item` checks. A position counts from the front, and may be the count.
int64_t item_count(const TensorView& container);
int64_t item_offset(const TensorView& container, int64_t position);
TensorView item_at(const TensorView& container, int64_t position);

// Calls `visit` with a view of each item. Throws `InputError` if the bytes are not those of a container.
void for_each_item(const TensorView& container, const std::function<void(const TensorView&)>& visit);
// Calls `visit` on each string of a tensor, or of a container's items.
void for_each_string(const TensorView& tensor, const std::function<void(std::string_view&)>& visit);
// The length of all those strings together.
size_t text_bytes(const TensorView& tensor);
// Views into `container`. Throws `InputError` if its bytes are not those of a container.
std::vector<TensorView> read_container(const TensorView& container);

}  // namespace treadle
