#include "treadle/dtype.h"

#include <array>

#include "treadle/extend/dtype_set.h"

namespace treadle {
namespace {

struct DTypeFacts {
  std::string_view name = "undefined";
  size_t size = 0;
};

// By number, for every value that a byte can hold.
constexpr std::array<DTypeFacts, 256> dtype_facts = [] {
  std::array<DTypeFacts, 256> facts{};
  const auto add = [&](DType dtype, std::string_view name, size_t size) {
    facts[static_cast<size_t>(dtype)] = {name, size};
  };
  for (DTypeFacts& fact : facts) fact = {"undefined", 0};
  add(DType::float32, "float32", 4);
  add(DType::uint8, "uint8", 1);
  add(DType::int8, "int8", 1);
  add(DType::uint16, "uint16", 2);
  add(DType::int16, "int16", 2);
  add(DType::int32, "int32", 4);
  add(DType::int64, "int64", 8);
  add(DType::string, "string", sizeof(std::string_view));
  add(DType::boolean, "bool", 1);
  add(DType::float16, "float16", 2);
  add(DType::float64, "float64", 8);
  add(DType::uint32, "uint32", 4);
  add(DType::uint64, "uint64", 8);
  add(DType::complex64, "complex64", 8);
  add(DType::complex128, "complex128", 16);
  add(DType::bfloat16, "bfloat16", 2);
  add(DType::float8_e4m3fn, "float8_e4m3fn", 1);
  add(DType::float8_e4m3fnuz, "float8_e4m3fnuz", 1);
  add(DType::float8_e5m2, "float8_e5m2", 1);
  add(DType::float8_e5m2fnuz, "float8_e5m2fnuz", 1);
  add(DType::uint4, "uint4", 1);
  add(DType::int4, "int4", 1);
  add(DType::float4_e2m1fn, "float4_e2m1fn", 1);
  add(DType::float8_e8m0fnu, "float8_e8m0fnu", 1);
  add(DType::uint2, "uint2", 1);
  add(DType::int2, "int2", 1);
  add(DType::float6_e2m3fn, "float6_e2m3fn", 1);
  add(DType::float6_e3m2fn, "float6_e3m2fn", 1);
  add(DType::container, "container", 1);
  return facts;
}();

}  // namespace

size_t size_of(DType dtype) noexcept { return dtype_facts[static_cast<size_t>(dtype)].size; }

std::string_view name_of(DType dtype) noexcept { return dtype_facts[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) noexcept {
  for (size_t number = 0; number < dtype_facts.size(); ++number) {
    if (dtype_facts[number].size > 0 && dtype_facts[number].name == name) return static_cast<DType>(number);
  }
  return std::nullopt;
}

std::string to_string(DTypeSet set) {
  std::string list;
  for (int number = 0; number <= static_cast<int>(DType::container); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (set.contains(dtype)) list.append(list.empty() ? "" : ", ").append(name_of(dtype));
  }
  return list;
}

}  // namespace treadle
