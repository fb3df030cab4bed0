// Lists of keys or labels that a node has as attributes, and looking elements up in them.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "ops/definition.h"

namespace treadle {

// The first of these attributes that is a list or tensor with elements, as a tensor of rank 1 that is valid as long as
// the attributes are. No tensor if there is none.
Tensor list_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names);

// Finds elements among `keys`. Both are strings, or both numbers; those compare as integers unless the keys are floats,
// and NaN equals NaN.
class KeyLookup {
 public:
  // If only the elements of `wanted` will be asked for, the shorter list is hashed. So where one of them is an
  // attribute, the table is never larger than that, whatever the size of the run's input.
  explicit KeyLookup(const TensorView& keys, const TensorView& wanted = {});

  // The last position in `keys` of this element of `wanted`, or -1.
  int64_t position_of(const TensorView& wanted, int64_t index) const;

 private:
  // A number is its own hash, and has no text.
  struct Entry {
    int64_t hash = 0;
    std::string_view text;
    // It is -2 in a free slot.
    int64_t position = -2;
  };

  Entry entry_of(const TensorView& list, int64_t index) const;
  // The slot with this key, or the free one that it would get.
  size_t slot_of(const Entry& key) const;

  bool has_real_keys_;
  // Open addressing finds a key with one miss of the cache.
  std::vector<Entry> slots_;
};

// Copies one element between tensors of one element type.
void copy_element(const TensorView& from, int64_t from_index, const TensorView& to, int64_t to_index);

}  // namespace treadle
