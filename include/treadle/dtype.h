// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace treadle {

// The numbers are those of ONNX. Types narrower than a byte take one byte per element, in its low bits, as in
// `ml_dtypes`. A string element is a `std::string_view` whose bytes the tensor's owner keeps alive.
enum class DType : uint8_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  complex64 = 14,
  complex128 = 15,
  bfloat16 = 16,
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4_e2m1fn = 23,
  float8_e8m0fnu = 24,
  uint2 = 25,
  int2 = 26,
  float6_e2m3fn = 27,
  float6_e3m2fn = 28,
  // The bytes of a sequence, optional or map: see `Tensor::container`.
  container = 63,
};

// Bytes per element in memory.
size_t size_of(DType dtype) noexcept;

// The name that NumPy or `ml_dtypes` gives the type; "string" for strings.
std::string_view name_of(DType dtype) noexcept;
std::optional<DType> dtype_named(std::string_view name) noexcept;

// The element type that a C++ type stands for.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<T, std::string_view>) {
    return DType::string;
  } else {
    static_assert(std::is_integral_v<T>, "no element type stands for this C++ type");
    constexpr bool is_signed = std::is_signed_v<T>;
    switch (sizeof(T)) {
      case 1: return is_signed ? DType::int8 : DType::uint8;
      case 2: return is_signed ? DType::int16 : DType::uint16;
      case 4: return is_signed ? DType::int32 : DType::uint32;
      default: return is_signed ? DType::int64 : DType::uint64;
    }
  }
}

// What a value of a model is. All but `tensor` are containers: lists of tensors.
enum class ValueKind : uint8_t {
  tensor = 0,
  sequence = 1,           // any number of tensors of one element type
  optional = 2,           // one tensor, or none
  optional_sequence = 3,  // one sequence container, or none
  map = 4,                // keys [n], then values [n]
  map_sequence = 5,       // keys [n], then values [maps, n]: maps that share their keys
};

}  // namespace treadle
