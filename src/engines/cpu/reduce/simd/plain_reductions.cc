// Reductions as plain loops over lanes of totals, which the compiler turns into vectors.
#include "engines/cpu/reduce/plain_reductions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engines/cpu/targets.h"
#include "ops/elements.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/reduce/simd/plain_reductions.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// A way to reduce has the `Total` in which it counts, its `identity`, the `term` of an element, and `join`.
template <class T>
struct Sum {
  using Total = T;
  static constexpr T identity = 0;
  static T term(auto x) { return static_cast<T>(x); }
  static T join(T a, T b) { return a + b; }
};

template <class T>
struct SumOfMagnitudes : Sum<T> {
  static T term(double x) { return std::abs(x); }
  static T term(std::integral auto x) { return x < 0 ? -static_cast<T>(x) : static_cast<T>(x); }
};

template <class T>
struct SumOfSquares : Sum<T> {
  static T term(auto x) { return static_cast<T>(x) * static_cast<T>(x); }
};

template <class T>
struct Product : Sum<T> {
  static constexpr T identity = 1;
  static T join(T a, T b) { return a * b; }
};

template <class T, bool Largest>
struct Extreme : Sum<T> {
  using Limits = std::numeric_limits<T>;
  static constexpr T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T identity = !Largest ? highest : Limits::has_infinity ? -highest : Limits::min();
  static T join(T a, T b) {
    const T extreme = (Largest ? a < b : b < a) ? b : a;
    if constexpr (std::is_floating_point_v<T>) return std::isnan(b) ? b : extreme;
    return extreme;
  }
};

// At -O2, GCC vectorises only a loop of a known length. It is the same on all processors, and so is the order of a sum.
template <class Way>
constexpr int64_t lanes = 128 / sizeof(typename Way::Total);

template <class Way, class T>
HWY_INLINE void add_terms(typename Way::Total* __restrict totals, const T* __restrict x, int64_t count) {
  int64_t first = 0;
  for (; first + lanes<Way> <= count; first += lanes<Way>) {
    for (int64_t lane = 0; lane < lanes<Way>; ++lane)
      totals[first + lane] = Way::join(totals[first + lane], Way::term(x[first + lane]));
  }
  for (; first < count; ++first) totals[first] = Way::join(totals[first], Way::term(x[first]));
}

template <class Way, class T>
HWY_INLINE typename Way::Total total_of_row(const T* x, int64_t count) {
  using Total = typename Way::Total;
  Total total = Way::identity;
  if (count >= lanes<Way>) {
    Total totals[lanes<Way>];
    std::fill_n(totals, lanes<Way>, Way::identity);
    for (; count >= lanes<Way>; count -= lanes<Way>, x += lanes<Way>) {
      for (int64_t lane = 0; lane < lanes<Way>; ++lane) totals[lane] = Way::join(totals[lane], Way::term(x[lane]));
    }
    for (const Total lane : totals) total = Way::join(total, lane);
  }
  for (const T element : std::span(x, count)) total = Way::join(total, Way::term(element));
  return total;
}

template <class Way, class T>
void accumulate(std::span<const ReductionAxis> axes, const T* x, int64_t strip, typename Way::Total* totals) {
  const ReductionAxis axis = axes.front();
  if (axes.size() == 1 && strip == 0) {
    *totals = Way::join(*totals, total_of_row<Way>(x, axis.size));
    return;
  }
  for (int64_t index = 0; index < axis.size; ++index, x += axis.source)
    axes.size() == 1 ? add_terms<Way>(totals, x, strip) : accumulate<Way>(axes.subspan(1), x, strip, totals);
}

enum class Finish : uint8_t { none, mean, square_root, logarithm };

template <class T, class Way, Finish Last>
void reduce(const PlainReduction& job) {
  using Total = typename Way::Total;
  Total totals[reduction_strip];
  std::fill_n(totals, job.strip, Way::identity);
  const T* x = static_cast<const T*>(job.input) + job.first_input;
  if (job.row_stride == 0) {
    accumulate<Way>(job.axes, x, job.strip, totals);
  } else {
    for (int64_t row = 0; row < job.strip; ++row) accumulate<Way>(job.axes, x + row * job.row_stride, 0, totals + row);
  }
  for (int64_t index = 0; index < job.strip; ++index) {
    const Total total = totals[index];
    if constexpr (Last == Finish::none || Last == Finish::mean) {
      job.output.as<T>()[job.first_output + index] =
          static_cast<T>(Last == Finish::mean ? total / static_cast<Total>(job.count) : total);
    } else {
      Elements<double>(job.output)
          .set(job.first_output + index, Last == Finish::logarithm ? std::log(total) : std::sqrt(total));
    }
  }
}

template <class T, class Way, Finish Last = Finish::none>
constexpr PlainReductionEntry entry(std::string_view op) {
  return {op, dtype_of<T>(), reduce<T, Way, Last>};
}

// The sums of integers are unsigned, so that they may wrap.
template <class T>
using Wrapped = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class... T>
constexpr auto list_entries() {
  return std::array{entry<T, Sum<Wrapped<T>>>("ReduceSum")...,
                    entry<T, Product<Wrapped<T>>>("ReduceProd")...,
                    entry<T, SumOfMagnitudes<Wrapped<T>>>("ReduceL1")...,
                    entry<T, SumOfSquares<Wrapped<T>>>("ReduceSumSquare")...,
                    entry<T, SumOfSquares<double>, Finish::square_root>("ReduceL2")...,
                    entry<T, Sum<double>, Finish::logarithm>("ReduceLogSum")...,
                    entry<T, Extreme<T, true>>("ReduceMax")...,
                    entry<T, Extreme<T, false>>("ReduceMin")...,
                    entry<double, Sum<double>, Finish::mean>("ReduceMean"),
                    entry<int32_t, Sum<int64_t>, Finish::mean>("ReduceMean"),
                    entry<float, Product<double>>("ReduceProd"),
                    entry<float, Sum<double>, Finish::logarithm>("ReduceLogSum"),
                    entry<int8_t, Extreme<int8_t, true>>("ReduceMax"),
                    entry<int8_t, Extreme<int8_t, false>>("ReduceMin"),
                    entry<uint8_t, Extreme<uint8_t, true>>("ReduceMax"),
                    entry<uint8_t, Extreme<uint8_t, false>>("ReduceMin")};
}

constexpr auto entries = list_entries<int32_t, int64_t, double>();

std::span<const PlainReductionEntry> list_plain_reductions() { return entries; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

std::span<const PlainReductionEntry> plain_reductions(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_plain_reductions), HWY_CHOOSE_NEON(list_plain_reductions),
                      HWY_CHOOSE_AVX2(list_plain_reductions), HWY_CHOOSE_AVX3(list_plain_reductions))();
}

}  // namespace treadle::cpu
#endif
