#include "engines/cpu/gemm/double_product.h"

#include <algorithm>
#include <array>

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/gemm/simd/double_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;

constexpr int64_t lanes = hn::MaxLanes(Doubles());
constexpr int64_t width = 2 * lanes;
constexpr int64_t max_rows = 6;
// A slice of a panel stays in the first-level cache, and the slices of a block of rows in the second.
constexpr int64_t slice = 256;
constexpr int64_t block_rows = 24 * max_rows;

// Adds to rows of `width` sums. Rows of `left` are `depth` apart.
template <int Rows>
HWY_INLINE void add_tile(const double* left, int64_t depth, const double* panel, int64_t terms, double* sums,
                         int64_t stride) {
  const Doubles d;
  hn::Vec<Doubles> low[Rows];
  hn::Vec<Doubles> high[Rows];
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    low[row] = hn::LoadU(d, sums + row * stride);
    high[row] = hn::LoadU(d, sums + row * stride + lanes);
  }
  for (int64_t term = 0; term < terms; ++term, panel += width) {
    const auto first = hn::Load(d, panel);
    const auto second = hn::Load(d, panel + lanes);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const auto factor = hn::Set(d, left[row * depth + term]);
      low[row] = hn::MulAdd(factor, first, low[row]);
      high[row] = hn::MulAdd(factor, second, high[row]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    hn::StoreU(low[row], d, sums + row * stride);
    hn::StoreU(high[row], d, sums + row * stride + lanes);
  }
}

template <int Rows>
void add_rows(const DoubleProduct& job, const double* left, const double* panel, int64_t terms, double* output,
              int64_t columns) {
  double narrow[Rows * width];
  const bool is_whole = columns == width;
  for (int row = 0; row < Rows && !is_whole; ++row)
    std::fill(std::copy_n(output + row * job.stride, columns, narrow + row * width), narrow + (row + 1) * width, 0);
  add_tile<Rows>(left, job.depth, panel, terms, is_whole ? output : narrow, is_whole ? job.stride : width);
  for (int row = 0; row < Rows && !is_whole; ++row)
    std::copy_n(narrow + row * width, columns, output + row * job.stride);
}

void pack_slice(const double* right, int64_t stride, int64_t terms, int64_t columns, double* panel) {
  for (int64_t term = 0; term < terms; ++term, right += stride, panel += width) {
    if (columns == width) {
      for (const int64_t lane : {int64_t{0}, lanes})
        hn::Store(hn::LoadU(Doubles(), right + lane), Doubles(), panel + lane);
    } else {
      std::fill(std::copy_n(right, columns, panel), panel + width, 0);
    }
  }
}

void multiply_doubles(const DoubleProduct& job) {
  HWY_ALIGN double panel[slice * width];
  for (int64_t first_row = 0; first_row < job.rows; first_row += block_rows) {
    const int64_t end = std::min(first_row + block_rows, job.rows);
    for (int64_t row = first_row; row < end; ++row) std::fill_n(job.output + row * job.stride, job.columns, 0);
    for (int64_t term = 0; term < job.depth; term += slice) {
      const int64_t terms = std::min(slice, job.depth - term);
      for (int64_t column = 0; column < job.columns; column += width) {
        const int64_t columns = std::min(width, job.columns - column);
        pack_slice(job.right + term * job.stride + column, job.stride, terms, columns, panel);
        for (int64_t row = first_row, rows = 0; row < end; row += rows) {
          // Tiles have one row or an even number.
          constexpr std::array tiles{add_rows<1>, add_rows<2>, add_rows<4>, add_rows<max_rows>};
          rows = std::clamp<int64_t>((end - row) / 2 * 2, 1, max_rows);
          tiles[rows / 2](job, job.left + row * job.depth + term, panel, terms, job.output + row * job.stride + column,
                          columns);
        }
      }
    }
  }
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

DoubleProductFunction* double_product_function(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(multiply_doubles), HWY_CHOOSE_NEON(multiply_doubles),
                      HWY_CHOOSE_AVX2(multiply_doubles), HWY_CHOOSE_AVX3(multiply_doubles));
}

}  // namespace treadle::cpu
#endif
