// Conversions between element types, each through int64, uint64 or double.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/fail.h"
#include "base/small_float.h"
#include "base/strided_copy.h"
#include "treadle/extend/dtype_set.h"
#include "treadle/extend/tensor_view.h"

namespace treadle {
namespace {

// Calls `visit` with a null pointer to the C++ type of `dtype`, and says whether there is one.
template <class Visit>
bool visit_native(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float32: visit(static_cast<float*>(nullptr)); return true;
    case DType::float64: visit(static_cast<double*>(nullptr)); return true;
    case DType::int8: visit(static_cast<int8_t*>(nullptr)); return true;
    case DType::int16: visit(static_cast<int16_t*>(nullptr)); return true;
    case DType::int32: visit(static_cast<int32_t*>(nullptr)); return true;
    case DType::int64: visit(static_cast<int64_t*>(nullptr)); return true;
    case DType::uint8: visit(static_cast<uint8_t*>(nullptr)); return true;
    case DType::uint16: visit(static_cast<uint16_t*>(nullptr)); return true;
    case DType::uint32: visit(static_cast<uint32_t*>(nullptr)); return true;
    case DType::uint64: visit(static_cast<uint64_t*>(nullptr)); return true;
    default: return false;
  }
}

template <class To, class From>
To convert_number(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (value >= static_cast<From>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
  }
  return static_cast<To>(value);
}

int narrow_integer_bits(DType dtype) { return dtype == DType::int4 || dtype == DType::uint4 ? 4 : 2; }

template <class Wide>
void widen(DType from, const std::byte* source, Wide* wide, int64_t count) {
  const bool is_native = visit_native(from, [&]<class T>(T*) {
    for (int64_t index = 0; index < count; ++index) {
      T value;
      std::memcpy(&value, source + index * sizeof(T), sizeof(T));
      wide[index] = static_cast<Wide>(value);  // NOLINT(bugprone-signed-char-misuse): int8 holds numbers
    }
  });
  if (is_native) return;
  if (from == DType::boolean) {
    for (int64_t index = 0; index < count; ++index) wide[index] = source[index] != std::byte{0} ? 1 : 0;
  } else if (dtypes::narrow_integers.contains(from)) {
    const int bits = narrow_integer_bits(from);
    const int sign = from == DType::int4 || from == DType::int2 ? 1 << (bits - 1) : 0;
    for (int64_t index = 0; index < count; ++index) {
      wide[index] = static_cast<Wide>(((static_cast<int>(source[index]) & ((1 << bits) - 1)) ^ sign) - sign);
    }
  } else if constexpr (std::is_floating_point_v<Wide>) {
    decode_small_floats(from, source, wide, count);
  }
}

template <class Wide>
void narrow(const Wide* wide, DType to, std::byte* target, int64_t count, bool saturate) {
  const bool is_native = visit_native(to, [&]<class T>(T*) {
    for (int64_t index = 0; index < count; ++index)
      reinterpret_cast<T*>(target)[index] = convert_number<T>(wide[index]);
  });
  if (is_native) return;
  if (to == DType::boolean) {
    for (int64_t index = 0; index < count; ++index) target[index] = wide[index] != 0 ? std::byte{1} : std::byte{0};
  } else if (dtypes::narrow_integers.contains(to)) {
    const int64_t mask = (1 << narrow_integer_bits(to)) - 1;
    const int64_t lowest = to == DType::int4 || to == DType::int2 ? ~(mask >> 1) : 0;
    for (int64_t index = 0; index < count; ++index) {
      const auto number = convert_number<int64_t>(wide[index]);
      // An integer wraps around. ONNX leaves a float out of range open, and `ml_dtypes` makes it 0.
      const bool is_lost = std::is_floating_point_v<Wide> && (number < lowest || number > lowest + mask);
      target[index] = static_cast<std::byte>(is_lost ? 0 : number & mask);
    }
  } else if constexpr (std::is_floating_point_v<Wide>) {
    encode_small_floats(wide, to, target, count, saturate);
  }
}

template <class Wide>
void convert_through(DType from, const std::byte* source, DType to, std::byte* target, int64_t count, bool saturate) {
  constexpr int64_t chunk = 256;
  std::array<Wide, chunk> wide;
  for (int64_t first = 0; first < count; first += chunk) {
    const int64_t length = std::min(chunk, count - first);
    widen(from, source + first * size_of(from), wide.data(), length);
    narrow(wide.data(), to, target + first * size_of(to), length, saturate);
  }
}

}  // namespace

void convert_elements(DType from, const void* source, DType to, void* target, int64_t count, bool saturate) {
  if (count == 0) return;
  if (from == to) return copy_bytes(target, source, count * size_of(from));
  if (!dtypes::convertible.contains(from) || !dtypes::convertible.contains(to)) {
    fail<KernelError>("cannot convert {} to {}", name_of(from), name_of(to));
  }
  const auto* in = static_cast<const std::byte*>(source);
  auto* out = static_cast<std::byte*>(target);
  constexpr DTypeSet small_floats = dtypes::narrow_floats | DType::float16 | DType::bfloat16;
  if ((dtypes::floats | small_floats).contains(from) || small_floats.contains(to)) {
    convert_through<double>(from, in, to, out, count, saturate);
  } else if (from == DType::uint64) {
    convert_through<uint64_t>(from, in, to, out, count, saturate);
  } else {
    convert_through<int64_t>(from, in, to, out, count, saturate);
  }
}

}  // namespace treadle
