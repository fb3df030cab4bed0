// The results of a product that fit the registers, and the walk over the tiles of a block.
#if defined(TREADLE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_TILE_INL_H
#undef TREADLE_TILE_INL_H
#else
#define TREADLE_TILE_INL_H
#endif

#include <utility>

#include "engines/cpu/gemm/micro_kernel.h"
#include "engines/cpu/gemm/simd/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

// Whether there are 32 vector registers, and not 16.
inline constexpr bool has_many_registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;
inline constexpr int64_t line_bytes = 64;

// Vector `v` of a row that runs on through panels which are `stride` floats apart.
HWY_INLINE Vector load_from_panels(const float* row, int64_t stride, int v) {
  return hn::LoadU(Floats(), row + v * float_lanes / panel_width * stride + v * float_lanes % panel_width);
}

// The rows from `first_row` of a block that is no wider than the tile. Pass it down as an argument: once its address is
// a member of another object, GCC spills the sums inside the inner loop.
template <int Rows, int Vectors>
class Tile {
 public:
  static constexpr int rows = Rows;
  static constexpr int vectors = Vectors;
  static constexpr int panels = divide_up(Vectors * float_lanes, panel_width);

  HWY_INLINE Tile(const Block& block, int64_t first_row) : block_(block), first_row_(first_row) {}

  HWY_INLINE int64_t first_row() const { return first_row_; }
  template <class Element = float>
  HWY_INLINE const Element* input_row(int row) const {
    return static_cast<const Element*>(block_.input) + block_.input_offsets[first_row_ + row];
  }

  // One vector of a list that has a number for each column.
  HWY_INLINE Vector load(const float* list, int v) const {
    const float* source = list + v * float_lanes;
    return v + 1 < Vectors || is_last_whole() ? hn::LoadU(Floats(), source)
                                              : load_partial(Floats(), source, last_lanes());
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

  // What `finish` will touch.
  HWY_INLINE void fetch_results() const {
    fetch_rows(static_cast<const float*>(block_.output));
    if (block_.residual != nullptr && block_.residual != block_.output) fetch_rows(block_.residual);
  }

  // Adds the residual, activates, and stores.
  HWY_INLINE void finish() {
    if (block_.residual != nullptr) add_residual();
    // Storing each result at once frees its register for the activation.
    with_activation(block_.activation,
                    [this](const auto& function) HWY_ATTR __attribute__((always_inline)) { store(function); });
  }

  HWY_INLINE void store_unchanged() const {
    store([](Vector x) HWY_ATTR { return x; });
  }

  Vector sums[Rows][Vectors];

 private:
  HWY_INLINE size_t last_lanes() const { return block_.columns - (Vectors - 1) * float_lanes; }

  HWY_INLINE bool is_last_whole() const {
    return float_lanes == 1 || (!has_masks && HWY_LIKELY(block_.columns == Vectors * float_lanes));
  }

  HWY_INLINE void fetch_rows(const float* matrix) const {
    // Left to itself, GCC keeps these addresses for the stores, on the stack.
    const int64_t* offsets = block_.output_offsets + first_row_;
    keep_in_register(offsets);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int panel = 0; panel < panels; ++panel) __builtin_prefetch(matrix + offsets[row] + panel * panel_width);
    }
  }

  HWY_INLINE void add_residual() {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const float* residual = block_.residual + block_.output_offsets[first_row_ + row];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[row][v] = hn::Add(sums[row][v], load(residual, v));
    }
  }

  template <class Function>
  HWY_INLINE void store(const Function& function) const {
    const Floats d;
    auto* const first = static_cast<float*>(block_.output);
    const int64_t* const offsets = block_.output_offsets + first_row_;
    const size_t lanes = last_lanes();
    // Without masks, a last vector that is not whole goes by way of the stack.
    const bool is_whole = is_last_whole();
    HWY_ALIGN float spare[Rows * float_lanes];
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      float* output = first + offsets[row];
#pragma GCC unroll 4
      for (int v = 0; v + 1 < Vectors; ++v) hn::StoreU(function(sums[row][v]), d, output + v * float_lanes);
      output += (Vectors - 1) * float_lanes;
      const Vector last = function(sums[row][Vectors - 1]);
      has_masks ? store_partial(last, d, output, lanes)
                : hn::StoreU(last, d, is_whole ? output : spare + row * float_lanes);
    }
    if (!has_masks && !is_whole)
      copy_partial_vectors(spare, lanes, first + (Vectors - 1) * float_lanes, {offsets, Rows});
  }

  const Block& block_;
  int64_t first_row_;
};

// A sum advances in groups of this many steps.
inline constexpr int64_t group_steps = 4;

// A tile's share of fetching the next block. In each run it starts `distance` bytes from its own weights, and for each
// group of steps fetches the next `step` bytes of each panel, which are at most two lines.
struct Lookahead {
  int64_t distance;
  int64_t step;

  HWY_INLINE void pass_tiles(int64_t count, int64_t run_length) {
    distance += count * (step * run_length / group_steps);
  }
};

template <class Tiles, int Rows, int Vectors>
void compute_equal_tiles(const Block& strip, int64_t first_row, int64_t end_row, Lookahead ahead) {
  if constexpr (Rows <= Tiles::rows_of(Vectors)) {
    for (int64_t row = first_row; row < end_row; row += Rows, ahead.pass_tiles(1, strip.run_length)) {
      Tile<Rows, Vectors> tile(strip, row);
      Tiles::compute(strip, tile, ahead);
    }
  }
}

inline constexpr int max_tile_vectors = 4;

template <class Tiles, int... Index>
constexpr auto list_tile_kinds(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{&compute_equal_tiles<Tiles, Index / max_tile_vectors + 1, Index % max_tile_vectors + 1>...};
}

// `Tiles` has the usual width of a tile in `vectors`, the most rows of each width in `rows_of(vectors)`, which may be
// 0, and `compute(block, tile, lookahead)`. This takes a block as wide as one of them.
template <class Tiles>
void compute_strip(const Block& strip) {
  static constexpr auto kinds = list_tile_kinds<Tiles>(std::make_integer_sequence<int, tile_rows * max_tile_vectors>());
  const int vectors = divide_up(strip.columns, float_lanes);
  // A single tile reads its own weights as fast as they arrive.
  if (strip.rows <= Tiles::rows_of(vectors)) {
    return kinds[(strip.rows - 1) * max_tile_vectors + vectors - 1](
        strip, 0, strip.rows, {strip.next_weights * int64_t{sizeof(float)}, line_bytes});
  }
  // Tiles of nearly equal height keep more sums in flight than full ones and a remainder do.
  const int tiles = (strip.rows - 1) / Tiles::rows_of(vectors) + 1;
  const int height = (strip.rows - 1) / tiles + 1;
  const int tall_tiles = strip.rows - tiles * (height - 1);
  Lookahead ahead{strip.next_weights * int64_t{sizeof(float)}, (int{group_steps * line_bytes} - 1) / tiles + 1};
  const int kind = (height - 1) * max_tile_vectors + vectors - 1;
  const int tall_rows = tall_tiles * height;
  kinds[kind](strip, 0, tall_rows, ahead);
  ahead.pass_tiles(tall_tiles, strip.run_length);
  if (tall_tiles < tiles) kinds[kind - max_tile_vectors](strip, tall_rows, strip.rows, ahead);
}

// Cuts a block into strips as wide as `Tiles` takes them.
template <class Tiles, BlockFunction* ComputeStrip = compute_strip<Tiles>>
void compute_tiles(const Block& block) {
  Block strip = block;
  for (int column = 0; column < block.columns; column += strip.columns) {
    int vectors = std::min<int>(divide_up(block.columns - column, float_lanes), max_tile_vectors);
    // A wider tile keeps more sums in flight where the rows are few, and spares the last vector a tile of its own.
    const int rows_to_fit = vectors == Tiles::vectors + 1 ? 1 : block.rows;
    // Inside a panel, it could reach into the next.
    if (Tiles::rows_of(vectors) < rows_to_fit || column % panel_width != 0)
      vectors = std::min(vectors, int{Tiles::vectors});
    strip.columns = std::min<int>(vectors * float_lanes, block.columns - column);
    strip.first_column = block.first_column + column;
    strip.weights = word_at(block.weights, column / panel_width * block.panel_stride + column % panel_width);
    strip.bias = word_at(block.bias, column);
    strip.residual = word_at(block.residual, column);
    strip.starts = word_at(block.starts, column);
    strip.scales = word_at(block.scales, column);
    strip.output = static_cast<std::byte*>(block.output) + column * block.output_size();
    ComputeStrip(strip);
  }
}

// A row of the table for the tiles of this target.
template <class Tiles>
constexpr MicroKernel table_row(std::string_view name, DType input, DType weights,
                                InstructionSet features = target_features) {
  return {name,
          features,
          input,
          weights,
          Tiles::rows_of(Tiles::vectors),
          Tiles::vectors * float_lanes,
          compute_tiles<Tiles>};
}

// The float32 kernel of this target.
void compute_float_block(const Block& block);

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
