// The inner loop of products, over elements of 32 bits: floats, or words of four bytes.
#if defined(TREADLE_RUN_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_RUN_SUMS_INL_H
#undef TREADLE_RUN_SUMS_INL_H
#else
#define TREADLE_RUN_SUMS_INL_H
#endif

#include "engines/cpu/products/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

// `Arithmetic::accumulate(input, weights, sum)` adds the product of two elements in each lane.
template <class Arithmetic, class Tile>
class RunSums {
 public:
  HWY_INLINE void add(const Block& block, const Run& run, Lookahead ahead, Tile& tile) {
#pragma GCC unroll 6
    for (int row = 0; row < Tile::rows; ++row) {
      ends_[row] = tile.input_row(row) + (run.input_offset + block.run_length);
      keep_in_register(ends_[row]);
    }
#pragma GCC unroll 4
    for (int panel = 0; panel < panels; ++panel) {
      weights_[panel] = block.weights + run.weight_row * panel_width + panel * block.panel_stride;
      keep_in_register(weights_[panel]);
    }
    int64_t k = -block.run_length;
    // Tall tiles are limited by how many instructions the core can start, so theirs are as few as can be.
    if constexpr (Arithmetic::is_unrolled && Tile::rows >= 4) {
      while (k <= -group_steps) {
        fetch_next_block(ahead);
#pragma GCC unroll 4
        for (int64_t step = 0; step < group_steps; ++step) add_step(k, step, tile);
        advance(k, group_steps);
      }
    }
    while (k < 0) {
      fetch_next_block(ahead);
      do {
        add_step(k, 0, tile);
        advance(k, 1);
      } while (k % group_steps != 0);
    }
  }

 private:
  static constexpr int panels = Tile::panels;
  // How many steps ahead the weights are fetched into the first-level cache.
  static constexpr int64_t fetch_distance = 8;

  HWY_INLINE void fetch_next_block(Lookahead& ahead) const {
    keep_in_register(ahead.distance);
#pragma GCC unroll 4
    for (const float* panel : weights_) {
      fetch_later(panel, ahead.distance);
      if (HWY_UNLIKELY(ahead.step > line_bytes)) fetch_later(panel, ahead.distance + line_bytes);
    }
    ahead.distance += ahead.step - group_steps * line_bytes;
  }

  HWY_INLINE void advance(int64_t& k, int64_t steps) {
    k += steps;
    keep_in_register(k);
#pragma GCC unroll 4
    for (const float*& panel : weights_) {
      panel += steps * panel_width;
      keep_in_register(panel);
    }
  }

  HWY_INLINE void add_step(int64_t k, int64_t step, Tile& tile) const {
    const int64_t offset = step * panel_width;
    Vector columns[Tile::vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Tile::vectors; ++v) {
      columns[v] =
          hn::LoadU(Floats(), weights_[v * float_lanes / panel_width] + offset + v * float_lanes % panel_width);
    }
#pragma GCC unroll 4
    for (int panel = 0; panel < panels; ++panel) {
      __builtin_prefetch(weights_[panel] + offset + fetch_distance * panel_width);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Tile::rows; ++row) {
      const Vector x = hn::Set(Floats(), ends_[row][k + step]);
#pragma GCC unroll 4
      for (int v = 0; v < Tile::vectors; ++v) Arithmetic::accumulate(x, columns[v], tile.sums[row][v]);
    }
  }

  // Of the run in hand, whose steps count up to zero.
  const float* ends_[Tile::rows];
  const float* weights_[panels];
};

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
