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

// At each step of its sum a tile fetches a line from the next panel, and after the last panel moves on in all of them
// by `step`. In bytes.
struct Lookahead {
  uintptr_t address;
  int64_t panel_stride;
  int64_t step;
};

// Hides a value from the optimiser, which would otherwise derive more addresses from it than there are registers.
template <class T>
HWY_INLINE void keep_in_register(T& value) {
  asm("" : "+r"(value));
}

template <int Rows, int Vectors>
class TileSums {
 public:
  HWY_INLINE explicit TileSums(const Block& tile)
      : tile_(tile), last_lanes_(tile.columns - (Vectors - 1) * float_lanes) {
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
#pragma GCC unroll 4
      for (int panel = 0; panel < panels; ++panel) {
        __builtin_prefetch(matrix + tile_.output_offsets[row] + panel * panel_width);
      }
    }
  }

  HWY_INLINE void add_run(const Run& run, Lookahead& ahead) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      ends_[row] = tile_.input + run.input_offset + tile_.run_length + tile_.input_offsets[row];
      keep_in_register(ends_[row]);
    }
#pragma GCC unroll 4
    for (int panel = 0; panel < panels; ++panel) {
      weights_[panel] = tile_.weights + run.weight_row * panel_width + panel * tile_.panel_stride;
    }
    for (int64_t k = -tile_.run_length; k < 0; ahead.address += ahead.step) {
      const int64_t stop = std::min<int64_t>(k + block_panels, 0);
      uintptr_t line = ahead.address;
      do {
        __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        line += ahead.panel_stride;
        add_step(k++);
        keep_in_register(k);
      } while (k != stop);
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

  HWY_INLINE void add_step(int64_t k) {
    Vector columns[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      columns[v] = hn::LoadU(Floats(), weights_[v * float_lanes / panel_width] + v * float_lanes % panel_width);
    }
#pragma GCC unroll 4
    for (int panel = 0; panel < panels; ++panel) {
      __builtin_prefetch(weights_[panel] + fetch_distance * panel_width);
      weights_[panel] += panel_width;
      keep_in_register(weights_[panel]);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Vector x = hn::Set(Floats(), ends_[row][k]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums_[row][v] = hn::MulAdd(x, columns[v], sums_[row][v]);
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
void compute_tile(const Block& tile, Lookahead& lookahead) {
  TileSums<Rows, Vectors> sums(tile);
  sums.fetch_rows(tile.output);
  if (tile.residual != nullptr && tile.residual != tile.output) sums.fetch_rows(tile.residual);
  Lookahead ahead = lookahead;
  for (const Run& run : tile.runs) sums.add_run(run, ahead);
  lookahead.address = ahead.address;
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
  const int tile_count = row_tiles * static_cast<int>(divide_up(block.columns, tile_columns));
  const int step = std::min((int{block_panels} * line_bytes - 1) / tile_count + 1, line_bytes);
  Lookahead ahead{reinterpret_cast<uintptr_t>(block.weights) + block.next_weights * sizeof(float),
                  block.panel_stride * int64_t{sizeof(float)}, step};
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
      tiles[(tile.rows - 1) * tile_vectors + (tile.columns - 1) / float_lanes](tile, ahead);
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
