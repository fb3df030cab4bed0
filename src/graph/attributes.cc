#include "treadle/extend/attributes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/fail.h"

namespace treadle {
namespace {

bool same_data(const auto& a, const auto& b) { return a == b; }
bool same_data(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }
bool same_data(const Reals& a, const Reals& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](float x, float y) { return same_data(x, y); });
}
// Equal strings in different places count as different, which only forgoes a merge.
bool same_data(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

template <class T>
const T& attribute_as(const Attribute* attribute, std::string_view name) {
  if (attribute == nullptr) fail<ModelError>("lacks the attribute {}", quote(name));
  const T* data = std::get_if<T>(&attribute->data);
  if (data == nullptr) fail<ModelError>("the attribute {} is of the wrong kind", quote(name));
  return *data;
}

template <class List>
const List& list_or_empty(const Attribute* attribute, std::string_view name) {
  static const List empty;
  return attribute != nullptr ? attribute_as<List>(attribute, name) : empty;
}

}  // namespace

Attribute::Attribute(std::string_view key, int64_t value, Exact /*exact*/) : name(key), data(value) {}
Attribute::Attribute(std::string_view key, float value, Exact /*exact*/) : name(key), data(value) {}
Attribute::Attribute(std::string_view key, std::string_view value) : name(key), data(std::string(value)) {}
Attribute::Attribute(std::string_view key, Integers value) : name(key), data(std::move(value)) {}
Attribute::Attribute(std::string_view key, Reals value) : name(key), data(std::move(value)) {}
Attribute::Attribute(std::string_view key, Texts value) : name(key), data(std::move(value)) {}
Attribute::Attribute(std::string_view key, Tensor value) : name(key), data(std::move(value)) {}
Attribute::Attribute(const Attribute& other) = default;
Attribute::Attribute(Attribute&& other) noexcept = default;
Attribute& Attribute::operator=(const Attribute& other) = default;
Attribute& Attribute::operator=(Attribute&& other) noexcept = default;
Attribute::~Attribute() = default;

bool Attribute::operator==(const Attribute& other) const {
  return name == other.name && kind() == other.kind() &&
         std::visit([&]<class T>(const T& mine) { return same_data(mine, std::get<T>(other.data)); }, data);
}

Attributes::Attributes() = default;

Attributes::Attributes(std::initializer_list<Attribute> attributes) {
  for (const Attribute& attribute : attributes) set(attribute);
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found =
      std::find_if(items_.begin(), items_.end(), [&](const Attribute& item) { return item.name == name; });
  return found != items_.end() ? &*found : nullptr;
}

int64_t Attributes::integer(std::string_view name) const { return attribute_as<int64_t>(find(name), name); }
float Attributes::real(std::string_view name) const { return attribute_as<float>(find(name), name); }
const std::string& Attributes::text(std::string_view name) const { return attribute_as<std::string>(find(name), name); }
const Tensor& Attributes::tensor(std::string_view name) const { return attribute_as<Tensor>(find(name), name); }
const Integers& Attributes::integers(std::string_view name) const { return list_or_empty<Integers>(find(name), name); }
const Reals& Attributes::reals(std::string_view name) const { return list_or_empty<Reals>(find(name), name); }
const Texts& Attributes::texts(std::string_view name) const { return list_or_empty<Texts>(find(name), name); }

DType Attributes::dtype(std::string_view name) const {
  const int64_t number = integer(name);
  if (number < 0 || number >= static_cast<int64_t>(DType::container) || size_of(static_cast<DType>(number)) == 0) {
    fail<ModelError>("the attribute {} is {}, which is no element type", quote(name), number);
  }
  return static_cast<DType>(number);
}

void Attributes::set(Attribute attribute) {
  constexpr size_t most_attributes = 256;
  erase(attribute.name);
  if (items_.size() == most_attributes) fail<LimitError>("a node has more than {} attributes", most_attributes);
  const auto later =
      std::find_if(items_.begin(), items_.end(), [&](const Attribute& item) { return item.name > attribute.name; });
  items_.insert(later, std::move(attribute));
}

void Attributes::erase(std::string_view name) {
  if (const Attribute* found = find(name)) items_.erase(items_.begin() + (found - items_.data()));
}

bool Attributes::operator==(const Attributes& other) const { return items_ == other.items_; }

}  // namespace treadle
