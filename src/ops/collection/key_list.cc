#include "ops/collection/key_list.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace treadle {
namespace {

Tensor tensor_of_list(const Attributes& attributes, const Attribute& list) {
  switch (list.kind()) {
    case AttributeKind::integers: {
      const Integers& values = attributes.integers(list.name);
      return Tensor::borrow(DType::int64, {std::ssize(values)}, values.data());
    }
    case AttributeKind::reals: {
      const Reals& values = attributes.reals(list.name);
      return Tensor::borrow(DType::float32, {std::ssize(values)}, values.data());
    }
    case AttributeKind::texts: {
      const Texts& values = attributes.texts(list.name);
      const Tensor views = Tensor::uninitialized(DType::string, {std::ssize(values)});
      std::ranges::copy(values, views.values<std::string_view>().begin());
      return views;
    }
    default: return attributes.tensor(list.name).reshaped({attributes.tensor(list.name).size()});
  }
}

}  // namespace

Tensor list_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Attribute* list = attributes.find(name);
    if (list == nullptr) continue;
    if (Tensor tensor = tensor_of_list(attributes, *list); tensor.size() > 0) return tensor;
  }
  return {};
}

KeyLookup::KeyLookup(const TensorView& keys, const TensorView& wanted)
    : has_real_keys_(dtypes::floats.contains(keys.dtype)) {
  const TensorView& shorter = !wanted || keys.size() <= wanted.size() ? keys : wanted;
  slots_.resize(std::bit_ceil(static_cast<size_t>(shorter.size() * 3 / 2 + 2)));
  for (int64_t index = 0, count = shorter.size(); index < count; ++index) {
    const Entry entry = entry_of(shorter, index);
    slots_[slot_of(entry)] = entry;
  }
  for (int64_t position = 0, count = keys.size(); position < count; ++position) {
    if (Entry& found = slots_[slot_of(entry_of(keys, position))]; found.position >= -1) found.position = position;
  }
}

int64_t KeyLookup::position_of(const TensorView& wanted, int64_t index) const {
  return std::max<int64_t>(slots_[slot_of(entry_of(wanted, index))].position, -1);
}

// Floats that are equal give the same number, and so do all NaNs.
KeyLookup::Entry KeyLookup::entry_of(const TensorView& list, int64_t index) const {
  if (list.dtype == DType::string) {
    const std::string_view text = list.as<std::string_view>()[index];
    return {static_cast<int64_t>(std::hash<std::string_view>()(text)), text, -1};
  }
  if (!has_real_keys_) return {Elements<int64_t>(list)[index], {}, -1};
  const double value = Elements<double>(list)[index];
  return {std::isnan(value) ? -1 : value == 0 ? 0 : std::bit_cast<int64_t>(value), {}, -1};
}

size_t KeyLookup::slot_of(const Entry& key) const {
  // Knuth's multiplicative hash, whose high bits depend on all of the key's.
  size_t slot = static_cast<uint64_t>(key.hash) * 0x9E3779B97F4A7C15U >> std::countl_zero(slots_.size() - 1);
  while (slots_[slot].position >= -1 && (slots_[slot].hash != key.hash || slots_[slot].text != key.text))
    slot = (slot + 1) & (slots_.size() - 1);
  return slot;
}

void copy_element(const TensorView& from, int64_t from_index, const TensorView& to, int64_t to_index) {
  const size_t size = size_of(to.dtype);
  std::memcpy(to.as<std::byte>() + to_index * size, from.as<std::byte>() + from_index * size, size);
}

}  // namespace treadle
