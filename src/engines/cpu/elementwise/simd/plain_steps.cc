// Steps for the types other than float32, as plain loops that the compiler turns into vectors.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "engines/cpu/elementwise/step.h"
#include "engines/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/elementwise/simd/plain_steps.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engines/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// At -O2, GCC vectorises only a loop of a known length that is a whole number of vectors, even of bytes.
constexpr int64_t block = HWY_TARGET == HWY_AVX3 ? 64 : 32;

// A bool is read as a byte, since the caller's bools may be any bytes.
using Flag = uint8_t;

// Reads a scalar operand as a block that does not advance.
template <class T>
class BlockReader {
 public:
  HWY_INLINE BlockReader(const StepCall& call, size_t operand) : next_(static_cast<const T*>(call.operands[operand])) {
    if (!call.is_scalar(operand)) return;
    std::fill_n(copies_, std::min(block, call.count), *next_);
    next_ = copies_;
    step_ = 0;
  }
  HWY_INLINE const T* take() { return std::exchange(next_, next_ + step_); }
  HWY_INLINE const T* rest() const { return next_; }

 private:
  T copies_[block];
  const T* next_;
  int64_t step_ = block;
};

// A result may lie on an operand, but only element for element.
template <auto function, class Result, class... Operands>
HWY_INLINE void map_block(Result* result, int64_t count, const Operands*... operands) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t index = 0; index < count; ++index) result[index] = function(operands[index]...);
}

template <auto function, class Result, class... Readers>
HWY_INLINE void map_blocks(Result* result, int64_t left, Readers&&... readers) {
  for (; left >= block; left -= block, result += block) map_block<function>(result, block, readers.take()...);
  map_block<function>(result, left, readers.rest()...);
}

template <auto function, class Result, class... Operands, size_t... positions>
HWY_INLINE void map_operands(const StepCall& call, Result (* /*function*/)(Operands...),
                             std::index_sequence<positions...> /*unused*/) {
  map_blocks<function>(static_cast<Result*>(call.result), call.count, BlockReader<Operands>(call, positions)...);
}

template <auto function, size_t operands = 2>
HWY_FLATTEN void mapped(const StepCall& call) {
  map_operands<function>(call, function, std::make_index_sequence<operands>());
}

template <class T>
struct Arithmetic {
  // Unsigned for an integer, so that overflow is defined.
  using Wraps = std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>;

  static T add(T a, T b) { return static_cast<T>(static_cast<Wraps>(a) + static_cast<Wraps>(b)); }
  static T subtract(T a, T b) { return static_cast<T>(static_cast<Wraps>(a) - static_cast<Wraps>(b)); }
  static T multiply(T a, T b) { return static_cast<T>(static_cast<Wraps>(a) * static_cast<Wraps>(b)); }
  static T divide(T a, T b) { return a / b; }
  static T negate(T x) { return static_cast<T>(-static_cast<Wraps>(x)); }
  static T magnitude(T x) { return x < 0 ? negate(x) : x; }
  static T sign(T x) { return x > 0 ? 1 : x < 0 ? negate(1) : x; }
  static T at_least(T x, T low) { return x < low ? low : x; }
  static T at_most(T x, T high) { return x > high ? high : x; }
  static T relu(T x) { return at_least(x, 0); }
  static T clip(T x, T low, T high) { return at_most(at_least(x, low), high); }
  static T choose(Flag condition, T a, T b) { return condition != 0 ? a : b; }
  static Flag equal(T a, T b) { return a == b ? 1 : 0; }
  static Flag less(T a, T b) { return a < b ? 1 : 0; }
  static Flag less_or_equal(T a, T b) { return a <= b ? 1 : 0; }
  static T bit_and(T a, T b) { return a & b; }
  static T bit_or(T a, T b) { return a | b; }
  static T bit_xor(T a, T b) { return a ^ b; }
  static T bit_not(T x) { return ~x; }
  // These two take unsigned types.
  static T shift_left(T x, T count) { return count < 8 * sizeof(T) ? static_cast<T>(Wraps{x} << count) : 0; }
  static T shift_right(T x, T count) { return count < 8 * sizeof(T) ? x >> count : 0; }
};

// Without a branch, so that they become vectors.
double larger_double(double a, double b) { return std::isunordered(a, b) ? a + b : a < b ? b : a; }
double smaller_double(double a, double b) { return std::isunordered(a, b) ? a + b : b < a ? b : a; }
double magnitude(double x) { return std::abs(x); }
double reciprocal(double x) { return 1 / x; }
double square_root(double x) { return std::sqrt(x); }
// From 2^52 on, doubles are whole, and adding it to a smaller one rounds that to the nearest even.
double round_to_even(double x) {
  const double whole = std::abs(x) < 0x1p52 ? 0x1p52 : 0;
  return std::copysign(std::abs(x) + whole - whole, x);
}
double round_down(double x) { return std::floor(x); }
double round_up(double x) { return std::ceil(x); }
// Keeps the digits that a float has, and sets the last if any other was set. Rounding that to float16 then gives what
// rounding the double would.
float round_to_odd(double x) {
  constexpr uint64_t dropped = (uint64_t{1} << 29) - 1;
  const auto bits = std::bit_cast<uint64_t>(x);
  return static_cast<float>(std::bit_cast<double>((bits | ((bits & dropped) + dropped)) & ~dropped));
}
Flag is_nan(double x) { return std::isnan(x) ? 1 : 0; }

template <bool Negative, bool Positive>
Flag is_infinity(double x) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return (Negative && Positive ? std::abs(x) : Negative ? -x : x) == infinity && (Negative || Positive) ? 1 : 0;
}

void find_infinities(const StepCall& call) {
  const bool positive = call.settings.beta != 0;
  if (call.settings.alpha != 0)
    return positive ? mapped<is_infinity<true, true>, 1>(call) : mapped<is_infinity<true, false>, 1>(call);
  positive ? mapped<is_infinity<false, true>, 1>(call) : mapped<is_infinity<false, false>, 1>(call);
}

using Doubles = hn::ScalableTag<double>;
using DoubleVector = hn::Vec<Doubles>;

// Adding this to a small double rounds it to an integer, and leaves that, with the exponent's bias, in the low bits.
constexpr double double_rounder = 0x1.8p52 + 1023;

HWY_INLINE DoubleVector two_to_the(DoubleVector whole) {
  const auto bits = hn::BitCast(hn::RebindToUnsigned<Doubles>(), hn::Add(whole, hn::Set(Doubles(), double_rounder)));
  return hn::BitCast(Doubles(), hn::ShiftLeft<52>(bits));
}

HWY_INLINE DoubleVector nearest_whole(DoubleVector x) {
  return hn::Sub(hn::Add(x, hn::Set(Doubles(), double_rounder)), hn::Set(Doubles(), double_rounder));
}

// Gives e^r - 1 by Taylor's series, where x = n ln 2 + r.
HWY_INLINE DoubleVector reduced_double_expm1(DoubleVector x, DoubleVector n) {
  const Doubles d;
  // The first part of ln 2 has so few bits that its product with n is exact.
  const DoubleVector r =
      hn::NegMulAdd(n, hn::Set(d, 0x1.a39ef35793c76p-33), hn::NegMulAdd(n, hn::Set(d, 0x1.62e42feep-1), x));
  static constexpr auto terms = [] {
    std::array<double, 14> inverse_factorials{1};
    for (size_t power = 1; power < inverse_factorials.size(); ++power)
      inverse_factorials[power] = inverse_factorials[power - 1] / static_cast<double>(power);
    return inverse_factorials;
  }();
  DoubleVector tail = hn::Set(d, terms.back());
#pragma GCC unroll 12
  for (size_t power = terms.size() - 2; power >= 2; --power) tail = hn::MulAdd(tail, r, hn::Set(d, terms[power]));
  return hn::MulAdd(hn::Mul(r, r), tail, r);
}

HWY_INLINE DoubleVector double_exp(DoubleVector x) {
  const Doubles d;
  x = at_most(at_least(x, hn::Set(d, -750.0)), hn::Set(d, 710.0));
  const DoubleVector n = nearest_whole(hn::Mul(x, hn::Set(d, std::numbers::log2e)));
  // Two factors reach the denormals and the top binade, which one cannot.
  const DoubleVector half = nearest_whole(hn::Mul(n, hn::Set(d, 0.5)));
  return hn::Mul(hn::Mul(hn::Add(reduced_double_expm1(x, n), hn::Set(d, 1.0)), two_to_the(half)),
                 two_to_the(hn::Sub(n, half)));
}

HWY_INLINE DoubleVector double_tanh(DoubleVector x) {
  const Doubles d;
  const DoubleVector a = hn::Mul(at_most(hn::Abs(x), hn::Set(d, 20.0)), hn::Set(d, -2.0));
  const DoubleVector n = nearest_whole(hn::Mul(a, hn::Set(d, std::numbers::log2e)));
  const DoubleVector scale = two_to_the(n);
  // This is 1 - e^a, without cancellation near 0.
  const DoubleVector gap = hn::NegMulAdd(scale, reduced_double_expm1(a, n), hn::Sub(hn::Set(d, 1.0), scale));
  return hn::CopySign(hn::Div(gap, hn::Sub(hn::Set(d, 2.0), gap)), x);
}

template <DoubleVector (*function)(DoubleVector)>
void map_doubles(const StepCall& call) {
  const Doubles d;
  constexpr int64_t width = hn::MaxLanes(d);
  const auto* x = static_cast<const double*>(call.operands[0]);
  auto* y = static_cast<double*>(call.result);
  if (call.is_scalar(0)) {
    std::fill_n(y, call.count, hn::GetLane(function(hn::Set(d, *x))));
    return;
  }
  int64_t index = 0;
  for (; index + width <= call.count; index += width) hn::StoreU(function(hn::LoadU(d, x + index)), d, y + index);
  if (const auto rest = static_cast<size_t>(call.count - index); rest > 0)
    store_partial(function(load_partial(d, x + index, rest)), d, y + index, rest);
}

Flag is_true(Flag flag) { return flag != 0 ? 1 : 0; }
Flag agree(Flag a, Flag b) { return is_true(a) == is_true(b) ? 1 : 0; }
Flag choose_flag(Flag condition, Flag a, Flag b) { return is_true(condition != 0 ? a : b); }

template <class From, class To>
To convert(From value) {
  return static_cast<To>(value);
}

template <class T>
Flag to_flag(T value) {
  return value != 0 ? 1 : 0;
}

template <class T>
T from_flag(Flag flag) {
  return is_true(flag);
}

// Clamps, and takes NaN to 0.
template <class T>
int64_t truncate(T x) {
  using Limits = std::numeric_limits<int64_t>;
  if (HWY_LIKELY(std::abs(x) < 0x1p63F)) return static_cast<int64_t>(x);
  return x > 0 ? Limits::max() : x < 0 ? Limits::min() : 0;
}

template <class From, class To>
constexpr StepEntry cast() {
  return {"Cast", mapped<convert<From, To>, 1>, dtype_of<From>(), dtype_of<To>()};
}

template <size_t... sizes>
constexpr auto joined(const std::array<StepEntry, sizes>&... parts) {
  std::array<StepEntry, (sizes + ...)> all{};
  auto next = all.begin();
  ((next = std::copy(parts.begin(), parts.end(), next)), ...);
  return all;
}

// `Bits` gives the same results as `T` where the sign does not matter, so both kinds of integer share those loops.
template <class T, class Bits>
constexpr auto number_steps() {
  constexpr DType dtype = dtype_of<T>();
  return std::to_array<StepEntry>({
      {"Add", mapped<Arithmetic<Bits>::add>, dtype},
      {"Sub", mapped<Arithmetic<Bits>::subtract>, dtype},
      {"Mul", mapped<Arithmetic<Bits>::multiply>, dtype},
      {"AtLeast", mapped<Arithmetic<T>::at_least>, dtype},
      {"AtMost", mapped<Arithmetic<T>::at_most>, dtype},
      {"Clip", mapped<Arithmetic<T>::clip, 3>, dtype},
      {"Where", mapped<Arithmetic<Bits>::choose, 3>, dtype},
      {"Equal", mapped<Arithmetic<Bits>::equal>, dtype, DType::boolean},
      {"Less", mapped<Arithmetic<T>::less>, dtype, DType::boolean},
      {"LessOrEqual", mapped<Arithmetic<T>::less_or_equal>, dtype, DType::boolean},
  });
}

template <class T>
constexpr auto signed_steps() {
  constexpr DType dtype = dtype_of<T>();
  return std::to_array<StepEntry>({
      {"Neg", mapped<Arithmetic<T>::negate, 1>, dtype},
      {"Sign", mapped<Arithmetic<T>::sign, 1>, dtype},
      {"Relu", mapped<Arithmetic<T>::relu, 1>, dtype},
  });
}

template <class T>
constexpr auto integer_steps() {
  constexpr DType dtype = dtype_of<T>();
  using Bits = std::make_unsigned_t<T>;
  return joined(number_steps<T, Bits>(), std::to_array<StepEntry>({
                                             {"Max", mapped<Arithmetic<T>::at_least>, dtype},
                                             {"Min", mapped<Arithmetic<T>::at_most>, dtype},
                                             {"BitwiseAnd", mapped<Arithmetic<Bits>::bit_and>, dtype},
                                             {"BitwiseOr", mapped<Arithmetic<Bits>::bit_or>, dtype},
                                             {"BitwiseXor", mapped<Arithmetic<Bits>::bit_xor>, dtype},
                                             {"BitwiseNot", mapped<Arithmetic<Bits>::bit_not, 1>, dtype},
                                             {"Cast", mapped<to_flag<Bits>, 1>, dtype, DType::boolean},
                                             {"Cast", mapped<from_flag<Bits>, 1>, DType::boolean, dtype},
                                         }));
}

// For a signed type and its unsigned partner.
template <class T>
constexpr auto steps_of_width() {
  using Bits = std::make_unsigned_t<T>;
  return joined(integer_steps<T>(), integer_steps<Bits>(), signed_steps<T>(),
                std::to_array<StepEntry>({
                    {"Abs", mapped<Arithmetic<T>::magnitude, 1>, dtype_of<T>()},
                    {"ShiftLeft", mapped<Arithmetic<Bits>::shift_left>, dtype_of<Bits>()},
                    {"ShiftRight", mapped<Arithmetic<Bits>::shift_right>, dtype_of<Bits>()},
                }));
}

constexpr auto steps = joined(steps_of_width<int8_t>(), steps_of_width<int16_t>(), steps_of_width<int32_t>(),
                              steps_of_width<int64_t>(), number_steps<double, double>(), signed_steps<double>(),
                              std::to_array<StepEntry>({
                                  {"Div", mapped<Arithmetic<double>::divide>, DType::float64},
                                  {"Max", mapped<larger_double>, DType::float64},
                                  {"Min", mapped<smaller_double>, DType::float64},
                                  {"Abs", mapped<magnitude, 1>, DType::float64},
                                  {"Reciprocal", mapped<reciprocal, 1>, DType::float64},
                                  {"Sqrt", mapped<square_root, 1>, DType::float64},
                                  {"Exp", map_doubles<double_exp>, DType::float64},
                                  {"Tanh", map_doubles<double_tanh>, DType::float64},
                                  {"RoundToOdd", mapped<round_to_odd, 1>, DType::float64, DType::float32},
                                  {"Round", mapped<round_to_even, 1>, DType::float64},
                                  {"Floor", mapped<round_down, 1>, DType::float64},
                                  {"Ceil", mapped<round_up, 1>, DType::float64},
                                  {"IsNaN", mapped<is_nan, 1>, DType::float64, DType::boolean},
                                  {"IsInf", find_infinities, DType::float64, DType::boolean},
                                  {"Equal", mapped<agree>, DType::boolean},
                                  {"Where", mapped<choose_flag, 3>, DType::boolean},
                                  {"Cast", mapped<truncate<float>, 1>, DType::float32, DType::int64},
                                  {"Cast", mapped<truncate<double>, 1>, DType::float64, DType::int64},
                                  cast<int32_t, int64_t>(),
                                  cast<int64_t, int32_t>(),
                                  cast<int64_t, float>(),
                                  cast<int32_t, double>(),
                                  cast<int64_t, double>(),
                                  cast<float, double>(),
                                  cast<double, float>(),
                                  cast<int8_t, float>(),
                                  cast<int16_t, float>(),
                                  cast<int8_t, int32_t>(),
                                  cast<uint8_t, int32_t>(),
                                  cast<uint8_t, int64_t>(),
                                  cast<int32_t, int8_t>(),
                                  cast<int32_t, uint8_t>(),
                              }));

}  // namespace

std::span<const StepEntry> list_plain_steps() { return steps; }

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

std::span<const StepEntry> plain_steps(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_plain_steps), HWY_CHOOSE_NEON(list_plain_steps),
                      HWY_CHOOSE_AVX2(list_plain_steps), HWY_CHOOSE_AVX3(list_plain_steps))();
}

}  // namespace treadle::cpu
#endif
