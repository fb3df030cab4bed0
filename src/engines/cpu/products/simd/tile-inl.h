// The results of a product that fit the registers, and the walk over the tiles of a block.
#if defined(TREADLE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_TILE_INL_H
#undef TREADLE_TILE_INL_H
#else
#define TREADLE_TILE_INL_H
#endif

#include <utility>

#include "engines/cpu/products/block.h"
#include "engines/cpu/products/simd/activate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

// Whether there are 32 vector registers, and not 16.
inline constexpr bool has_many_registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;
inline constexpr int64_t line_bytes = 64;

// Hides a value from the optimiser, which would otherwise derive more addresses from it than there are registers.
template <class T>
HWY_INLINE void keep_in_register(T& value) {
  asm("" : "+r"(value));
}

// Into the second-level cache. The address need not exist.
HWY_INLINE void fetch_later(const void* start, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside the array
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + bytes), 0, 2);
}

template <int Rows, int Vectors>
class Tile {
 public:
  static constexpr int panels = divide_up(Vectors * float_lanes, panel_width);

  HWY_INLINE explicit Tile(const Block& block) : block_(block), last_lanes_((block.columns - 1U) % float_lanes + 1) {
    fetch_rows(block.output);
    if (block.residual != nullptr && block.residual != block.output) fetch_rows(block.residual);
  }

  // One vector of a list that has a number for each column.
  HWY_INLINE Vector load(const float* list, int v) const {
    const float* source = list + v * float_lanes;
    return v + 1 < Vectors || is_last_whole() ? hn::LoadU(Floats(), source)
                                              : load_partial(Floats(), source, last_lanes_);
  }
  HWY_INLINE Vector bias(int v) const { return block_.bias != nullptr ? load(block_.bias, v) : hn::Zero(Floats()); }

  // Gives all rows the vectors `value(v)`.
  template <class Value>
  HWY_INLINE void fill(const Value& value) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Vector start = value(v);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) sums[row][v] = start;
    }
  }

  // Adds the residual, activates if that is cheap, and stores.
  HWY_INLINE void finish() {
    if (block_.residual != nullptr) add_residual();
    activate_in_registers(block_.activation, [this](const auto& function) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[row][v] = function(sums[row][v]);
      }
    });
    store();
  }

  Vector sums[Rows][Vectors];

 private:
  // Masks cost nothing on AVX-512, so it is spared the branch.
  HWY_INLINE bool is_last_whole() const {
    return float_lanes == 1 || (HWY_TARGET != HWY_AVX3 && last_lanes_ == float_lanes);
  }

  HWY_INLINE void fetch_rows(const float* matrix) const {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const float* start = matrix + block_.output_offsets[row];
      keep_in_register(start);
#pragma GCC unroll 4
      for (int panel = 0; panel < panels; ++panel) __builtin_prefetch(start + panel * panel_width);
    }
  }

  HWY_INLINE void add_residual() {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const float* residual = block_.residual + block_.output_offsets[row];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[row][v] = hn::Add(sums[row][v], load(residual, v));
    }
  }

  HWY_INLINE void store() const {
    float* const first = block_.output;
    const int64_t* const offsets = block_.output_offsets;
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      float* output = first + offsets[row];
#pragma GCC unroll 4
      for (int v = 0; v + 1 < Vectors; ++v) hn::StoreU(sums[row][v], Floats(), output + v * float_lanes);
      float* last = output + (Vectors - 1) * float_lanes;
      if (is_last_whole()) {
        hn::StoreU(sums[row][Vectors - 1], Floats(), last);
      } else {
        store_partial(sums[row][Vectors - 1], Floats(), last, last_lanes_);
      }
    }
  }

  const Block& block_;
  int64_t last_lanes_;
};

// A sum advances in groups of this many steps.
inline constexpr int64_t group_steps = 4;

// A tile's share of fetching the next block. In each run it starts `distance` bytes from its own weights, and for each
// group of steps fetches one line of each panel, then moves on by `step` bytes.
struct Lookahead {
  int64_t distance;
  int64_t step;
};

template <class Tiles, int... Index>
constexpr auto list_tiles(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{&Tiles::template compute<Index / Tiles::vectors + 1, Index % Tiles::vectors + 1>...};
}

// `Tiles` has the largest `rows` and `vectors` of a tile, and `compute<Rows, Vectors>(tile, lookahead)`.
template <class Tiles>
void compute_tiles(const Block& block) {
  static constexpr auto tiles = list_tiles<Tiles>(std::make_integer_sequence<int, Tiles::rows * Tiles::vectors>());
  constexpr int tile_columns = Tiles::vectors * float_lanes;
  const int row_tiles = static_cast<int>(divide_up(block.rows, Tiles::rows));
  // Tiles of nearly equal height keep more sums in flight than full ones and a remainder do.
  const int short_rows = block.rows / row_tiles;
  const int tall_tiles = block.rows % row_tiles;
  const int step = std::min((int{group_steps * line_bytes} - 1) / row_tiles + 1, int{line_bytes});
  const int64_t share = step * block.run_length / group_steps;
  // Wide rows are activated while they are in the first-level cache; narrow ones later, and together.
  const bool activates_tiles = needs_own_pass(block.activation) && block.columns == block_columns;
  Block tile = block;
  for (int column = 0; column < block.columns; column += tile_columns) {
    tile.columns = std::min(tile_columns, block.columns - column);
    tile.first_column = block.first_column + column;
    tile.weights = block.weights + column / panel_width * block.panel_stride + column % panel_width;
    tile.bias = block.bias != nullptr ? block.bias + column : nullptr;
    tile.residual = block.residual != nullptr ? block.residual + column : nullptr;
    tile.output = block.output + column;
    for (int row = 0, number = 0; number < row_tiles; row += tile.rows, ++number) {
      tile.rows = short_rows + (number < tall_tiles ? 1 : 0);
      tile.input_offsets = block.input_offsets + row;
      tile.output_offsets = block.output_offsets + row;
      tiles[(tile.rows - 1) * Tiles::vectors + (tile.columns - 1) / float_lanes](
          tile, {block.next_weights * int64_t{sizeof(float)} + number * share, step});
      if (activates_tiles) {
        activate_rows(tile.activation, tile.output, {tile.output_offsets, static_cast<size_t>(tile.rows)},
                      tile.columns);
      }
    }
  }
  if (needs_own_pass(block.activation) && !activates_tiles) {
    activate_rows(block.activation, block.output, {block.output_offsets, static_cast<size_t>(block.rows)},
                  block.columns);
  }
}

// The float32 kernel of this target.
void compute_block(const Block& block);

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
