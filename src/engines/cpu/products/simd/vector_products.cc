#include "engines/cpu/products/vector_products.h"

#include <algorithm>
#include <utility>

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/vector_products.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/activate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// Read side by side, which hides the latency of both memory and sums.
constexpr int rows_at_once = 4;

template <int... Row>
HWY_INLINE void add_rows(const VectorProduct& job, int64_t first, std::integer_sequence<int, Row...> /*rows*/) {
  const Floats d;
  const Vector factors[] = {hn::Set(d, job.vector[first + Row])...};
  const float* const rows[] = {job.matrix + (first + Row) * job.row_stride...};
  float* const output = job.output;
  const int64_t count = job.count;
  int64_t column = 0;
  for (; column + float_lanes <= count; column += float_lanes) {
    Vector sum = hn::LoadU(d, output + column);
    ((sum = hn::MulAdd(factors[Row], hn::LoadU(d, rows[Row] + column), sum)), ...);
    hn::StoreU(sum, d, output + column);
  }
  if (column == count) return;
  Vector sum = load_partial(d, output + column, count - column);
  ((sum = hn::MulAdd(factors[Row], load_partial(d, rows[Row] + column, count - column), sum)), ...);
  store_partial(sum, d, output + column, count - column);
}

void combine_rows(const VectorProduct& job) {
  if (job.bias != nullptr) {
    std::copy_n(job.bias, job.count, job.output);
  } else {
    std::fill_n(job.output, job.count, 0.0F);
  }
  int64_t k = 0;
  for (; k + rows_at_once <= job.depth; k += rows_at_once)
    add_rows(job, k, std::make_integer_sequence<int, rows_at_once>());
  for (; k < job.depth; ++k) add_rows(job, k, std::make_integer_sequence<int, 1>());
}

template <int... Row>
HWY_INLINE void dot_some_rows(const VectorProduct& job, int64_t first, std::integer_sequence<int, Row...> /*rows*/) {
  const Floats d;
  const float* const rows[] = {job.matrix + (first + Row) * job.row_stride...};
  Vector sums[] = {(static_cast<void>(Row), hn::Zero(d))...};
  int64_t k = 0;
  for (; k + float_lanes <= job.depth; k += float_lanes) {
    const Vector x = hn::LoadU(d, job.vector + k);
    ((sums[Row] = hn::MulAdd(x, hn::LoadU(d, rows[Row] + k), sums[Row])), ...);
  }
  if (k < job.depth) {
    const Vector x = load_partial(d, job.vector + k, job.depth - k);
    ((sums[Row] = hn::MulAdd(x, load_partial(d, rows[Row] + k, job.depth - k), sums[Row])), ...);
  }
  ((job.output[first + Row] =
        hn::GetLane(hn::SumOfLanes(d, sums[Row])) + (job.bias != nullptr ? job.bias[first + Row] : 0)),
   ...);
}

void dot_rows(const VectorProduct& job) {
  int64_t row = 0;
  for (; row + rows_at_once <= job.count; row += rows_at_once) {
    dot_some_rows(job, row, std::make_integer_sequence<int, rows_at_once>());
  }
  for (; row < job.count; ++row) dot_some_rows(job, row, std::make_integer_sequence<int, 1>());
}

VectorProducts list_products() { return {combine_rows, dot_rows}; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

VectorProducts vector_products(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_products), HWY_CHOOSE_NEON(list_products),
                      HWY_CHOOSE_AVX2(list_products), HWY_CHOOSE_AVX3(list_products))();
}

}  // namespace treadle::cpu
#endif
