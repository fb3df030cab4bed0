// The typed, named constants of a node.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "treadle/tensor.h"

namespace treadle {

using Integers = std::vector<int64_t>;
using Reals = std::vector<float>;
using Texts = std::vector<std::string>;

// In the order of `Attribute::Data`.
enum class AttributeKind : uint8_t { integer, real, text, integers, reals, texts, tensor };

struct Attribute {
  using Data = std::variant<int64_t, float, std::string, Integers, Reals, Texts, Tensor>;

  std::string name;
  Data data;

  template <std::integral Integer>
  Attribute(std::string_view key, Integer value) : Attribute(key, static_cast<int64_t>(value), Exact{}) {}
  Attribute(std::string_view key, DType value) : Attribute(key, static_cast<int64_t>(value), Exact{}) {}
  template <std::floating_point Real>
  Attribute(std::string_view key, Real value) : Attribute(key, static_cast<float>(value), Exact{}) {}
  Attribute(std::string_view key, std::string_view value);
  Attribute(std::string_view key, Integers value);
  Attribute(std::string_view key, Reals value);
  Attribute(std::string_view key, Texts value);
  Attribute(std::string_view key, Tensor value);
  // Defined out of line, since every operator's definition would otherwise compile them again.
  Attribute(const Attribute& other);
  Attribute(Attribute&& other) noexcept;
  Attribute& operator=(const Attribute& other);
  Attribute& operator=(Attribute&& other) noexcept;
  ~Attribute();

  AttributeKind kind() const { return static_cast<AttributeKind>(data.index()); }
  // Floats compare by their bits.
  bool operator==(const Attribute& other) const;

 private:
  struct Exact {};
  Attribute(std::string_view key, int64_t value, Exact exact);
  Attribute(std::string_view key, float value, Exact exact);
};

// Sorted by name. The typed getters throw `ModelError` if the attribute is absent or of another kind.
class Attributes {
 public:
  Attributes();
  Attributes(std::initializer_list<Attribute> attributes);

  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  // An integer that holds the number of an element type.
  DType dtype(std::string_view name) const;
  float real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  // An absent list reads as empty.
  const Integers& integers(std::string_view name) const;
  const Reals& reals(std::string_view name) const;
  const Texts& texts(std::string_view name) const;

  // Adds or replaces.
  void set(Attribute attribute);
  void erase(std::string_view name);

  size_t size() const { return items_.size(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  bool operator==(const Attributes& other) const;

 private:
  std::vector<Attribute> items_;
};

}  // namespace treadle
