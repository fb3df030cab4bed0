#include "ops/collection/key_list.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_map>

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

template <class Key>
Integers positions_in(std::span<const Key> keys, std::span<const Key> wanted) {
  std::unordered_map<Key, int64_t> known;
  // The shorter list is the one that is hashed: a vocabulary is often far longer than one run's input.
  const bool hashes_keys = keys.size() <= wanted.size();
  for (const Key& key : hashes_keys ? keys : wanted) known.emplace(key, -1);
  for (int64_t position = 0; position < std::ssize(keys); ++position) {
    if (const auto found = known.find(keys[position]); found != known.end()) found->second = position;
  }
  Integers positions;
  positions.reserve(wanted.size());
  for (const Key& key : wanted) {
    const auto found = known.find(key);
    positions.push_back(found != known.end() ? found->second : -1);
  }
  return positions;
}

// Equal for floats that are equal, and for all NaNs.
Integers float_keys(const TensorView& tensor) {
  Integers keys;
  for (const double value : read_as<double>(tensor)) {
    keys.push_back(std::isnan(value) ? -1 : value == 0 ? 0 : std::bit_cast<int64_t>(value));
  }
  return keys;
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

Integers find_positions(const TensorView& keys, const TensorView& wanted) {
  if (keys.dtype == DType::string) {
    return positions_in<std::string_view>(std::span(keys.as<std::string_view>(), keys.size()),
                                          std::span(wanted.as<std::string_view>(), wanted.size()));
  }
  if (dtypes::floats.contains(keys.dtype)) return positions_in<int64_t>(float_keys(keys), float_keys(wanted));
  return positions_in<int64_t>(read_as<int64_t>(keys), read_as<int64_t>(wanted));
}

void copy_element(const TensorView& from, int64_t from_index, const TensorView& to, int64_t to_index) {
  const size_t size = size_of(to.dtype);
  std::memcpy(to.as<std::byte>() + to_index * size, from.as<std::byte>() + from_index * size, size);
}

}  // namespace treadle
