// Steps that take one element at a time: those that the C library computes, and those that can fail.
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "engines/cpu/elementwise/step.h"
#include "ops/math/elementwise/cast.h"
#include "treadle/extend/tensor_view.h"

namespace treadle::cpu {
namespace {

template <class T, T (*function)(T, T)>
[[gnu::flatten]] void map_pairs(const StepCall& call) {
  const auto* a = static_cast<const T*>(call.operands[0]);
  const auto* b = static_cast<const T*>(call.operands[1]);
  const int64_t a_step = call.is_scalar(0) ? 0 : 1;
  const int64_t b_step = call.is_scalar(1) ? 0 : 1;
  for (T& result : std::span(static_cast<T*>(call.result), call.count)) {
    result = function(*a, *b);
    a += a_step;
    b += b_step;
  }
}

template <float (*function)(float)>
void map_floats(const StepCall& call) {
  const auto* x = static_cast<const float*>(call.operands[0]);
  for (float& result : std::span(static_cast<float*>(call.result), call.count)) {
    result = function(*x);
    x += call.is_scalar(0) ? 0 : 1;
  }
}

template <class T>
T checked_quotient(T a, T b) {
  if (b == 0) fail<KernelError>("integer division by zero");
  if (std::is_signed_v<T> && b == static_cast<T>(-1) && a == std::numeric_limits<T>::min()) {
    fail<KernelError>("integer overflow: {} / -1 does not fit in {}", a, name_of(dtype_of<T>()));
  }
  return a / b;
}

template <class T>
T checked_remainder(T a, T b) {
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : a - checked_quotient(a, b) * b;
}

// The result has the sign of `b`.
template <class T>
T checked_modulo(T a, T b) {
  const T rest = checked_remainder(a, b);
  return rest != 0 && std::cmp_less(rest, 0) != std::cmp_less(b, 0) ? rest + b : rest;
}

// While the quotient has no more bits than a float, its product with `b` is exact as a double, and so is the rest.
float float_remainder(float a, float b) {
  const double quotient = std::abs(static_cast<double>(a) / b);
  if (!(quotient < 0x1p24) || std::isinf(b)) return fmodf(a, b);
  const double rest = std::abs(a) - static_cast<double>(static_cast<int32_t>(quotient)) * std::abs(b);
  return std::copysign(static_cast<float>(rest), a);
}

template <class T, T (*function)(T, T)>
constexpr StepEntry pair_step(std::string_view name) {
  return {name, map_pairs<T, function>, dtype_of<T>()};
}

template <class... Integers>
constexpr auto list_fallbacks() {
  return std::to_array<StepEntry>({
      pair_step<Integers, checked_quotient>("Div")...,
      pair_step<Integers, checked_modulo>("Mod")...,
      pair_step<Integers, checked_remainder>("Remainder")...,
      pair_step<float, float_remainder>("Remainder"),
      pair_step<double, pow>("Pow"),
      {"Acosh", map_floats<acoshf>},
      {"Asinh", map_floats<asinhf>},
      {"Atanh", map_floats<atanhf>},
      {"Cosh", map_floats<coshf>},
      {"Expm1", map_floats<expm1f>},
      {"Log1p", map_floats<log1pf>},
      {"Sinh", map_floats<sinhf>},
      {"Tan", map_floats<tanf>},
  });
}

constexpr auto fallbacks = list_fallbacks<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>();

}  // namespace

std::span<const StepEntry> fallback_steps() { return fallbacks; }

void raise_singly(const StepCall& call) { map_pairs<float, powf>(call); }

void cast_singly(const StepCall& call) {
  const int64_t distinct = call.is_scalar(0) ? 1 : call.count;
  const size_t size = size_of(call.settings.result_dtype);
  auto* result = static_cast<std::byte*>(call.result);
  cast_elements(call.settings.operand_dtype, call.operands[0], call.settings.result_dtype, result, distinct);
  for (int64_t index = distinct; index < call.count; ++index) std::memcpy(result + index * size, result, size);
}

}  // namespace treadle::cpu
