#include "engines/cpu/products/block.h"

#include <utility>

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/block.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/activate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// The sums take 24 of 32 registers, or 12 of 16.
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
// How many steps ahead the weights are fetched into the first-level cache.
constexpr int64_t fetch_distance = 8;

// The sum advances in groups of this many steps.
constexpr int64_t group_steps = 4;

// A tile's share of fetching the next block. In each run it starts `distance` bytes from its own weights, and for each
// group of steps fetches one line of each panel, then moves on by `step` bytes.
struct Lookahead {
  int64_t distance;
  int64_t step;
};

// Hides a value from the optimiser, which would otherwise derive more addresses from it than there are registers.
template <class T>
HWY_INLINE void keep_in_register(T& value) {
  asm("" : "+r"(value));
}

// Left to choose among the instruction's forms, GCC moves sums between registers in an unrolled loop.
HWY_INLINE void accumulate(Vector a, Vector b, Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

template <int Rows, int Vectors>
class TileSums {
 public:
  HWY_INLINE explicit TileSums(const Block& tile) : tile_(tile), last_lanes_((tile.columns - 1U) % float_lanes + 1) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Vector bias = tile.bias != nullptr ? load(tile.bias, v) : hn::Zero(Floats());
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) sums_[row][v] = bias;
    }
  }

  HWY_INLINE void fetch_rows(const float* matrix) const {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const float* start = matrix + tile_.output_offsets[row];
      keep_in_register(start);
#pragma GCC unroll 4
      for (int panel = 0; panel < panels; ++panel) __builtin_prefetch(start + panel * panel_width);
    }
  }

  HWY_INLINE void add_run(const Run& run, Lookahead ahead) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      ends_[row] = tile_.input + run.input_offset + tile_.run_length + tile_.input_offsets[row];
      keep_in_register(ends_[row]);
    }
#pragma GCC unroll 4
    for (int panel = 0; panel < panels; ++panel) {
      weights_[panel] = tile_.weights + run.weight_row * panel_width + panel * tile_.panel_stride;
      keep_in_register(weights_[panel]);
    }
    int64_t k = -tile_.run_length;
    // Tall tiles are limited by how many instructions the core can start, so theirs are as few as can be.
    if constexpr (Rows >= tile_rows - 1 && float_lanes > 1) {
      while (k <= -group_steps) {
        fetch_next_block(ahead);
#pragma GCC unroll 4
        for (int64_t step = 0; step < group_steps; ++step) add_step(k, step);
        advance(k, group_steps);
      }
    }
    while (k < 0) {
      fetch_next_block(ahead);
      do {
        add_step(k, 0);
        advance(k, 1);
      } while (k % group_steps != 0);
    }
  }

  HWY_INLINE void add_residual() {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const float* residual = tile_.residual + tile_.output_offsets[row];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums_[row][v] = hn::Add(sums_[row][v], load(residual, v));
    }
  }

  HWY_INLINE void clip() {
    const Clipper clipper(tile_.activation);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums_[row][v] = clipper(sums_[row][v]);
    }
  }

  HWY_INLINE void store() const {
    float* const first = tile_.output;
    const int64_t* const offsets = tile_.output_offsets;
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      float* output = first + offsets[row];
#pragma GCC unroll 4
      for (int v = 0; v + 1 < Vectors; ++v) hn::StoreU(sums_[row][v], Floats(), output + v * float_lanes);
      float* last = output + (Vectors - 1) * float_lanes;
      if (is_last_whole()) {
        hn::StoreU(sums_[row][Vectors - 1], Floats(), last);
      } else {
        store_partial(sums_[row][Vectors - 1], Floats(), last, last_lanes_);
      }
    }
  }

 private:
  static constexpr int panels = divide_up(Vectors * float_lanes, panel_width);

  // Masks cost nothing on AVX-512, so it is spared the branch.
  HWY_INLINE bool is_last_whole() const {
    return float_lanes == 1 || (HWY_TARGET != HWY_AVX3 && last_lanes_ == float_lanes);
  }

  HWY_INLINE Vector load(const float* row, int v) const {
    const float* source = row + v * float_lanes;
    return v + 1 < Vectors || is_last_whole() ? hn::LoadU(Floats(), source)
                                              : load_partial(Floats(), source, last_lanes_);
  }

  HWY_INLINE void fetch_next_block(Lookahead& ahead) const {
    keep_in_register(ahead.distance);
#pragma GCC unroll 4
    for (const float* panel : weights_) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside the weights
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(panel) + ahead.distance), 0, 2);
    }
    ahead.distance += ahead.step - group_steps * panel_width * sizeof(float);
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

  HWY_INLINE void add_step(int64_t k, int64_t step) {
    const int64_t offset = step * panel_width;
    Vector columns[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      columns[v] =
          hn::LoadU(Floats(), weights_[v * float_lanes / panel_width] + offset + v * float_lanes % panel_width);
    }
#pragma GCC unroll 4
    for (int panel = 0; panel < panels; ++panel) {
      __builtin_prefetch(weights_[panel] + offset + fetch_distance * panel_width);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Vector x = hn::Set(Floats(), ends_[row][k + step]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) accumulate(x, columns[v], sums_[row][v]);
    }
  }

  const Block& tile_;
  int64_t last_lanes_;
  Vector sums_[Rows][Vectors];
  // Of the run in hand, whose steps count up to zero.
  const float* ends_[Rows];
  const float* weights_[panels];
};

template <int Rows, int Vectors>
void compute_tile(const Block& tile, Lookahead ahead) {
  TileSums<Rows, Vectors> sums(tile);
  sums.fetch_rows(tile.output);
  if (tile.residual != nullptr && tile.residual != tile.output) sums.fetch_rows(tile.residual);
  for (const Run& run : tile.runs) sums.add_run(run, ahead);
  if (tile.residual != nullptr) sums.add_residual();
  if (tile.activation.kind == Activation::Kind::clip) sums.clip();
  sums.store();
}

template <int... Index>
constexpr auto list_tiles(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{&compute_tile<Index / tile_vectors + 1, Index % tile_vectors + 1>...};
}

void compute_block(const Block& block) {
  static constexpr auto tiles = list_tiles(std::make_integer_sequence<int, tile_rows * tile_vectors>());
  constexpr int tile_columns = tile_vectors * float_lanes;
  constexpr int line_bytes = 64;
  const int row_tiles = static_cast<int>(divide_up(block.rows, tile_rows));
  // Tiles of nearly equal height keep more sums in flight than full ones and a remainder do.
  const int short_rows = block.rows / row_tiles;
  const int tall_tiles = block.rows % row_tiles;
  const int step = std::min((int{group_steps} * line_bytes - 1) / row_tiles + 1, line_bytes);
  const int64_t share = step * block.run_length / group_steps;
  Block tile = block;
  for (int column = 0; column < block.columns; column += tile_columns) {
    tile.columns = std::min(tile_columns, block.columns - column);
    tile.weights = block.weights + column / panel_width * block.panel_stride + column % panel_width;
    tile.bias = block.bias != nullptr ? block.bias + column : nullptr;
    tile.residual = block.residual != nullptr ? block.residual + column : nullptr;
    tile.output = block.output + column;
    for (int row = 0, number = 0; number < row_tiles; row += tile.rows, ++number) {
      tile.rows = short_rows + (number < tall_tiles ? 1 : 0);
      tile.input_offsets = block.input_offsets + row;
      tile.output_offsets = block.output_offsets + row;
      tiles[(tile.rows - 1) * tile_vectors + (tile.columns - 1) / float_lanes](
          tile, {block.next_weights * int64_t{sizeof(float)} + number * share, step});
      if (needs_own_pass(tile.activation)) {
        activate_rows(tile.activation, tile.output, {tile.output_offsets, static_cast<size_t>(tile.rows)},
                      tile.columns);
      }
    }
  }
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

BlockKernel block_kernel(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(compute_block), HWY_CHOOSE_NEON(compute_block),
                      HWY_CHOOSE_AVX2(compute_block), HWY_CHOOSE_AVX3(compute_block));
}

}  // namespace treadle::cpu
#endif
