#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "engines/cpu/elements/chain/step.h"
#include "ops/math/wide_arithmetic.h"

namespace treadle::cpu {
namespace {

// A bool is read as a byte, since the caller's may be any.
template <class T>
class ElementReader {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

 public:
  ElementReader(const StepCall& call, size_t operand)
      : data_(static_cast<const Stored*>(call.operands[operand])), mask_(call.is_scalar(operand) ? 0 : -1) {}
  T operator[](int64_t index) const { return static_cast<T>(data_[index & mask_]); }

 private:
  const Stored* data_;
  int64_t mask_;
};

template <class Result, class... Operands, size_t... positions>
void map_elements(const StepCall& call, Result (*function)(Operands...), std::index_sequence<positions...> /*unused*/) {
  [function, count = call.count, result = static_cast<Result*>(call.result)](ElementReader<Operands>... readers) {
    for (int64_t index = 0; index < count; ++index) result[index] = function(readers[index]...);
  }(ElementReader<Operands>(call, positions)...);
}

template <class Result, class... Operands>
constexpr auto positions_of(Result (* /*function*/)(Operands...)) {
  return std::index_sequence_for<Operands...>();
}

template <auto function>
[[gnu::flatten]] void singly(const StepCall& call) {
  map_elements(call, function, positions_of(function));
}

template <class T>
struct IntegerMath {
  static T larger(T a, T b) { return std::max(a, b); }
  static T smaller(T a, T b) { return std::min(a, b); }
  static T clip(T x, T low, T high) { return smaller(larger(x, low), high); }
  static T choose(bool condition, T a, T b) { return condition ? a : b; }
  static bool equal(T a, T b) { return a == b; }
  static bool less(T a, T b) { return a < b; }
  static bool less_or_equal(T a, T b) { return a <= b; }

  static T divide(T a, T b) {
    if (b == 0) fail<KernelError>("integer division by zero");
    if (b == -1 && a == std::numeric_limits<T>::min()) {
      fail<KernelError>("integer overflow: {} / -1 does not fit in {}", a, name_of(dtype_of<T>()));
    }
    return a / b;
  }
  static T remainder(T a, T b) { return b == -1 ? 0 : a - divide(a, b) * b; }
  // Has the sign of `b`.
  static T modulo(T a, T b) {
    const T rest = remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
};

template <class From, class To>
To cast_element(From value) {
  return static_cast<To>(value);
}

template <class From, class To>
constexpr StepEntry cast_entry() {
  return {"Cast", singly<cast_element<From, To>>, dtype_of<From>(), dtype_of<To>()};
}

template <class T>
void add_integer_steps(std::vector<StepEntry>& steps) {
  using Math = IntegerMath<T>;
  constexpr DType dtype = dtype_of<T>();
  steps.insert(steps.end(), {
                                {"Add", singly<wrapping_add<T>>, dtype},
                                {"Sub", singly<wrapping_subtract<T>>, dtype},
                                {"Mul", singly<wrapping_multiply<T>>, dtype},
                                {"Div", singly<Math::divide>, dtype},
                                {"Mod", singly<Math::modulo>, dtype},
                                {"Remainder", singly<Math::remainder>, dtype},
                                {"Neg", singly<wrapping_negate<T>>, dtype},
                                {"Abs", singly<wrapping_absolute<T>>, dtype},
                                {"Max", singly<Math::larger>, dtype},
                                {"Min", singly<Math::smaller>, dtype},
                                {"AtLeast", singly<Math::larger>, dtype},
                                {"AtMost", singly<Math::smaller>, dtype},
                                {"Clip", singly<Math::clip>, dtype},
                                {"Where", singly<Math::choose>, dtype},
                                {"Equal", singly<Math::equal>, dtype, DType::boolean},
                                {"Less", singly<Math::less>, dtype, DType::boolean},
                                {"LessOrEqual", singly<Math::less_or_equal>, dtype, DType::boolean},
                                cast_entry<T, bool>(),
                                cast_entry<bool, T>(),
                            });
}

bool agree(bool a, bool b) { return a == b; }
bool choose_bool(bool condition, bool a, bool b) { return condition ? a : b; }

float power(float x, float exponent) { return std::pow(x, exponent); }

std::vector<StepEntry> list_scalar_steps() {
  std::vector<StepEntry> steps = {
      {"Equal", singly<agree>, DType::boolean},
      {"Where", singly<choose_bool>, DType::boolean},
      cast_entry<int32_t, int64_t>(),
      cast_entry<int64_t, int32_t>(),
      cast_entry<int64_t, float>(),
  };
  add_integer_steps<int32_t>(steps);
  add_integer_steps<int64_t>(steps);
  return steps;
}

}  // namespace

std::span<const StepEntry> scalar_steps() {
  static const std::vector<StepEntry> steps = list_scalar_steps();
  return steps;
}

void raise_singly(const StepCall& call) { singly<power>(call); }

void cast_singly(const StepCall& call) {
  const int64_t distinct = call.is_scalar(0) ? 1 : call.count;
  const size_t size = size_of(call.settings.result_dtype);
  auto* result = static_cast<std::byte*>(call.result);
  convert_elements(call.settings.operand_dtype, call.operands[0], call.settings.result_dtype, result, distinct);
  for (int64_t index = distinct; index < call.count; ++index) std::memcpy(result + index * size, result, size);
}

}  // namespace treadle::cpu
