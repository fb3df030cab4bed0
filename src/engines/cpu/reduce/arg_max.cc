// ArgMax and ArgMin: vectors find each extreme, and a scan finds where it is.
#include <algorithm>
#include <cmath>
#include <functional>

#include "base/arithmetic.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/reduce/accumulator.h"
#include "engines/cpu/reduce/plain_reductions.h"
#include "ops/tensor/arguments.h"

namespace treadle::cpu {
namespace {

// Neither element may be NaN.
template <class T>
int64_t scan_numbers(const T* x, int64_t length, int64_t stride, bool seeks_largest, bool prefers_last) {
  const auto scan = [&](auto beats) {
    const int64_t step = prefers_last ? -1 : 1;
    int64_t position = prefers_last ? length - 1 : 0;
    int64_t best_position = position;
    T best = x[position * stride];
    for (int64_t left = length - 1; left > 0; --left) {
      position += step;
      const T value = x[position * stride];
      // This is arithmetic, since a branch here could not be predicted.
      best_position += (position - best_position) * static_cast<int64_t>(beats(value, best));
      best = beats(value, best) ? value : best;
    }
    return best_position;
  };
  return seeks_largest ? scan(std::greater()) : scan(std::less());
}

// NaN counts as both the largest and the smallest element.
template <class T>
bool is_same(T a, T b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

template <class T>
int64_t locate(T extreme, const T* x, int64_t length, int64_t stride, bool prefers_last) {
  int64_t position = prefers_last ? length - 1 : 0;
  for (int64_t left = length - 1; left > 0 && !is_same(x[position * stride], extreme); --left) {
    position += prefers_last ? -1 : 1;
  }
  return position;
}

// For the types other than float32.
template <class T>
class PlainPositionKernel : public Kernel {
 public:
  PlainPositionKernel(const Node& node, InstructionSet set)
      : seeks_largest_(node.op() == "ArgMax"),
        reduce_(find_plain_reduction(set, seeks_largest_ ? "ReduceMax" : "ReduceMin", dtype_of<T>()).reduce),
        axis_(node.attributes.integer("axis")),
        prefers_last_(node.attributes.flag("select_last_index")) {}

  void launch(Launch& launch) const override {
    const AroundAxis around(launch.input(0), axis_);
    const T* input = launch.input(0).as<T>();
    auto* positions = launch.output(0).as<int64_t>();
    const std::array axes{ReductionAxis{around.length, around.inner, 0}};
    std::array<T, reduction_strip> extremes;
    const TensorView output{dtype_of<T>(), {}, extremes.data()};
    for (int64_t outer = 0; outer < around.outer; ++outer, input += around.length * around.inner) {
      if (std::is_integral_v<T> && around.inner == 1 && around.length < 32) {
        *positions++ = scan_numbers(input, around.length, 1, seeks_largest_, prefers_last_);
        continue;
      }
      for (int64_t first = 0; first < around.inner; first += reduction_strip) {
        const int64_t columns = std::min(reduction_strip, around.inner - first);
        reduce_({input, output, axes, around.length, first, 0, columns, around.inner == 1 ? around.length : 0});
        for (int64_t column = 0; column < columns; ++column)
          *positions++ = locate(extremes[column], input + first + column, around.length, around.inner, prefers_last_);
      }
    }
  }

 private:
  bool seeks_largest_;
  void (*reduce_)(const PlainReduction&);
  int64_t axis_;
  bool prefers_last_;
};

class ArgMaxKernel : public Kernel {
 public:
  ArgMaxKernel(const Node& node, InstructionSet set)
      : accumulator_(accumulator_for(node.op() == "ArgMax" ? Accumulation::maximum : Accumulation::minimum, set)),
        axis_(node.attributes.integer("axis")),
        prefers_last_(node.attributes.flag("select_last_index")) {}

  void launch(Launch& launch) const override {
    constexpr int64_t grain = 16384;
    const AroundAxis around(launch.input(0), axis_);
    const float* input = launch.input(0).as<float>();
    auto* positions = launch.output(0).as<int64_t>();
    const int64_t strips = divide_up(around.inner, strip);
    const int64_t work = around.length * std::min(around.inner, strip);
    launch.threads().run_ranges(around.outer * strips, divide_up(grain, work), [&](int64_t begin, int64_t end, int) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t outer = strips == 1 ? index : index / strips;
        const int64_t first = (index - outer * strips) * strip;
        const float* source = input + outer * around.length * around.inner + first;
        int64_t* target = positions + outer * around.inner + first;
        if (around.inner == 1) {
          *target = search_row(source, around.length);
        } else {
          search_columns({source, around.length, std::min(strip, around.inner - first), around.inner}, target);
        }
      }
    });
  }

 private:
  static constexpr int64_t strip = 128;

  // Only the block that holds the extreme is scanned.
  int64_t search_row(const float* x, int64_t length) const {
    constexpr int64_t block = 128;
    if (length < 32 && std::none_of(x, x + length, [](float value) { return std::isnan(value); })) {
      return scan_numbers(x, length, 1, accumulator_.identity < 0, prefers_last_);
    }
    float best = accumulator_.identity;
    int64_t best_block = 0;
    for (int64_t first = 0; first < length; first += block) {
      float extreme = accumulator_.identity;
      accumulator_.total_of_each_row({x + first, 1, std::min(block, length - first), 0}, &extreme);
      const bool is_beyond = accumulator_.identity < 0 ? extreme > best : extreme < best;
      if (is_same(extreme, best) ? prefers_last_ : is_beyond || std::isnan(extreme)) {
        best = extreme;
        best_block = first;
      }
    }
    return best_block + locate(best, x + best_block, std::min(block, length - best_block), 1, prefers_last_);
  }

  void search_columns(const ReductionPlane& plane, int64_t* positions) const {
    float extremes[strip];
    std::fill_n(extremes, plane.columns, accumulator_.identity);
    accumulator_.total_of_each_column(plane, extremes);
    for (int64_t column = 0; column < plane.columns; ++column) {
      positions[column] = locate(extremes[column], plane.source + column, plane.rows, plane.row_stride, prefers_last_);
    }
  }

  Accumulator accumulator_;
  int64_t axis_;
  bool prefers_last_;
};

}  // namespace

void add_arg_max_kernels(KernelTable& table) {
  for (const char* op : {"ArgMax", "ArgMin"}) {
    table.push_back({op, DType::float32, check_plain_formats, build_kernel<ArgMaxKernel>});
    table.push_back({op, DType::float64, check_plain_formats, build_kernel<PlainPositionKernel<double>>});
    table.push_back({op, DType::int8, check_plain_formats, build_kernel<PlainPositionKernel<int8_t>>});
    table.push_back({op, DType::uint8, check_plain_formats, build_kernel<PlainPositionKernel<uint8_t>>});
    table.push_back({op, DType::int32, check_plain_formats, build_kernel<PlainPositionKernel<int32_t>>});
    table.push_back({op, DType::int64, check_plain_formats, build_kernel<PlainPositionKernel<int64_t>>});
  }
}

}  // namespace treadle::cpu
