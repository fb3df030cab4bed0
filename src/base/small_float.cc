#include "base/small_float.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace treadle {
namespace {

constexpr uint32_t no_code = ~0U;

// A sign bit, then a magnitude: exponent and mantissa.
struct FloatLayout {
  int bits;
  int mantissa_bits;
  int bias;
  uint32_t largest;   // the magnitude of the largest finite number
  uint32_t infinity;  // a magnitude, or `no_code`
  uint32_t nan;       // a magnitude; the bare sign bit where that replaces minus zero; or `no_code`

  uint32_t sign() const { return 1U << (bits - 1); }
};

FloatLayout layout_of(DType dtype) {
  switch (dtype) {
    case DType::float16: return {16, 10, 15, 0x7BFF, 0x7C00, 0x7E00};
    case DType::bfloat16: return {16, 7, 127, 0x7F7F, 0x7F80, 0x7FC0};
    case DType::float8_e4m3fn: return {8, 3, 7, 0x7E, no_code, 0x7F};
    case DType::float8_e4m3fnuz: return {8, 3, 8, 0x7F, no_code, 0x80};
    case DType::float8_e5m2: return {8, 2, 15, 0x7B, 0x7C, 0x7E};
    case DType::float8_e5m2fnuz: return {8, 2, 16, 0x7F, no_code, 0x80};
    case DType::float6_e2m3fn: return {6, 3, 1, 0x1F, no_code, no_code};
    case DType::float6_e3m2fn: return {6, 2, 3, 0x1F, no_code, no_code};
    default: return {4, 1, 1, 0x7, no_code, no_code};
  }
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

double decode_float(const FloatLayout& layout, uint32_t code) {
  const uint32_t magnitude = code & (layout.sign() - 1);
  double value = std::numeric_limits<double>::quiet_NaN();
  if (magnitude == layout.infinity) {
    value = std::numeric_limits<double>::infinity();
  } else if (magnitude <= layout.largest && code != layout.nan) {
    const int exponent = std::max(static_cast<int>(magnitude >> layout.mantissa_bits), 1);
    const uint32_t steps = magnitude - ((exponent - 1) << layout.mantissa_bits);
    value = steps * power_of_two(exponent - layout.bias - layout.mantissa_bits);
  }
  return (code & layout.sign()) != 0 ? -value : value;
}

uint32_t encode_float(const FloatLayout& layout, double value, bool saturate) {
  const uint32_t sign = std::signbit(value) ? layout.sign() : 0;
  // The types without NaN turn it into a zero of the other sign, as ml_dtypes does.
  if (std::isnan(value)) return layout.nan != no_code ? sign | layout.nan : sign ^ layout.sign();
  // Beyond every type's range, and small enough for the arithmetic below.
  const double size = std::min(std::fabs(value), 0x1p200);
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023, 1 - layout.bias);
  const double steps = std::rint(size * power_of_two(layout.mantissa_bits - exponent));
  const uint32_t magnitude = ((exponent + layout.bias - 1) << layout.mantissa_bits) + static_cast<uint32_t>(steps);
  if (magnitude > layout.largest) {
    if ((saturate && layout.bits == 8) || layout.nan == no_code) return sign | layout.largest;
    return sign | (layout.infinity != no_code ? layout.infinity : layout.nan);
  }
  return magnitude == 0 && layout.nan == layout.sign() ? 0 : sign | magnitude;
}

constexpr int exponent_only_bias = 127;
constexpr uint32_t exponent_only_nan = 0xFF;

uint32_t encode_exponent_only(double value, bool saturate) {
  if (std::isnan(value)) return exponent_only_nan;
  const uint64_t rounded = std::bit_cast<uint64_t>(std::fabs(value)) + (uint64_t{1} << 51);
  const int code = static_cast<int>(rounded >> 52) - 1023 + exponent_only_bias;
  const int clamped = std::clamp(code, 0, static_cast<int>(exponent_only_nan) - 1);
  return saturate || code == clamped ? clamped : exponent_only_nan;
}

}  // namespace

void decode_small_floats(DType dtype, const std::byte* source, double* values, int64_t count) {
  const FloatLayout layout = layout_of(dtype);
  for (int64_t index = 0; index < count; ++index) {
    uint16_t code = 0;
    if (layout.bits == 16) {
      std::memcpy(&code, source + 2 * index, 2);
    } else {
      code = static_cast<uint8_t>(source[index]);
    }
    if (dtype != DType::float8_e8m0fnu) {
      values[index] = decode_float(layout, code);
    } else {
      values[index] = code == exponent_only_nan ? std::nan("") : power_of_two(code - exponent_only_bias);
    }
  }
}

void encode_small_floats(const double* values, DType dtype, std::byte* target, int64_t count, bool saturate) {
  const FloatLayout layout = layout_of(dtype);
  for (int64_t index = 0; index < count; ++index) {
    const auto code =
        static_cast<uint16_t>(dtype == DType::float8_e8m0fnu ? encode_exponent_only(values[index], saturate)
                                                             : encode_float(layout, values[index], saturate));
    if (layout.bits == 16) {
      std::memcpy(target + 2 * index, &code, 2);
    } else {
      target[index] = static_cast<std::byte>(code);
    }
  }
}

}  // namespace treadle
