// The micro-kernel for 4-bit weights and an input that has been quantised to int8, in groups with a scale each.
#include "engines/cpu/gemm/input_quantizer.h"
#include "engines/cpu/gemm/micro_kernel.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/gemm/simd/int4_tiles.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/gemm/simd/dot_instructions-inl.h"
#include "engines/cpu/gemm/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

constexpr int group_words = QuantizedGroup::size / uint4_per_word;

template <bool Vnni, int Rows, int Vectors>
class GroupSums {
 public:
  HWY_INLINE GroupSums(const Block& block, const Tile<Rows, Vectors>& tile)
      : block_(block),
        groups_(block.blocks->depth / QuantizedGroup::size),
        block_groups_(block.blocks->block_size / QuantizedGroup::size),
        scale_stride_(block.blocks->depth / block.blocks->block_size * panel_width),
        first_scale_(block.first_column / panel_width * scale_stride_ + block.first_column % panel_width) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      rows_[row] = reinterpret_cast<const QuantizedGroup*>(tile.template input_row<Word>(row));
    }
  }

  // Fetches the same part of the next tile's weights meanwhile.
  HWY_INLINE void add_products(Tile<Rows, Vectors>& tile) const {
    const int64_t stride = block_.panel_stride;
    const Word* words = static_cast<const Word*>(block_.weights);
    const float* scales = block_.blocks->scales + first_scale_;
    // Most blocks are one group, so a loop over those of a block would cost a tenth of all instructions.
    for (int64_t group = 0, left = block_groups_; group < groups_; ++group, words += group_words * panel_width) {
#pragma GCC unroll 4
      for (int panel = 0; panel < panels; ++panel) {
        fetch_later(scales, (panels + panel) * scale_stride_ * int64_t{sizeof(float)});
      }
      add_group(group, words, stride, scales, tile);
      if (--left > 0) continue;
      left = block_groups_;
      scales += panel_width;
    }
  }

  // `add_products` takes all zero points to be the default.
  HWY_INLINE void correct_zero_points(Tile<Rows, Vectors>& tile) const {
    const Floats d;
    constexpr float middle = default_zero_point(DType::uint32);
    for (int64_t group = 0; group < groups_; ++group) {
      const int64_t offset = first_scale_ + group / block_groups_ * panel_width;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Vector excess = hn::MulSub(load_from_panels(block_.blocks->zero_points + offset, scale_stride_, v),
                                         hn::Set(d, 1 / middle), hn::Set(d, 1.0F));
        const Vector factor = hn::Mul(excess, load_from_panels(block_.blocks->scales + offset, scale_stride_, v));
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
          const QuantizedGroup& input = rows_[row][group];
          tile.sums[row][v] =
              hn::MulAdd(factor, hn::Set(d, static_cast<float>(input.offset) * input.scale), tile.sums[row][v]);
        }
      }
    }
  }

 private:
  static constexpr int panels = Tile<Rows, Vectors>::panels;

  HWY_INLINE void add_group(int64_t group, const Word* words, int64_t stride, const float* scales,
                            Tile<Rows, Vectors>& tile) const {
    const Words d;
    const WordVector low_halves = hn::Set(d, 0x0F0F0F0F);
    Int4Dots<Vnni> dots[Rows][Vectors];
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) dots[row][v].start(hn::Set(d, rows_[row][group].offset));
    }
#pragma GCC unroll 8
    for (int step = 0; step < 2 * group_words; ++step) {
      const Word* word = words + step / 2 * panel_width;
      WordVector values[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const WordVector both =
            load_words(word + v * float_lanes / panel_width * stride + v * float_lanes % panel_width);
        values[v] = hn::And(step % 2 == 0 ? both : hn::ShiftRight<4>(both), low_halves);
      }
#pragma GCC unroll 4
      for (int panel = 0; panel < panels; ++panel) {
        if (step % 2 == 0) fetch_later(word, (panels + panel) * stride * int64_t{sizeof(float)});
      }
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const WordVector input = hn::Set(d, rows_[row][group].words[step]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) dots[row][v].add(values[v], input);
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const QuantizedGroup& input = rows_[row][group];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Vector dot = hn::ConvertTo(Floats(), dots[row][v].total(hn::Set(d, input.offset)));
        const Vector scale = hn::Mul(load_from_panels(scales, scale_stride_, v), hn::Set(Floats(), input.scale));
        tile.sums[row][v] = hn::MulAdd(dot, scale, tile.sums[row][v]);
      }
    }
  }

  const Block& block_;
  int64_t groups_;
  int64_t block_groups_;
  // In floats, for scales and zero points alike.
  int64_t scale_stride_;
  int64_t first_scale_;
  const QuantizedGroup* rows_[Rows];
};

template <bool Vnni>
struct Int4Tiles {
  // Each result takes two registers: the integer sum of a group, and the total.
  static constexpr int vectors = 2;
  static constexpr int rows_of(int width) {
    if (width > vectors) return 0;
    return float_lanes == 1 ? 1 : 4 + (Vnni ? 2 : 0);
  }

  template <int Rows, int Vectors>
  static HWY_INLINE void compute(const Block& block, Tile<Rows, Vectors>& tile, Lookahead /*ahead*/) {
    tile.fetch_results();
    tile.fill([&](int v) HWY_ATTR { return tile.bias(v); });
    const GroupSums<Vnni, Rows, Vectors> sums(block, tile);
    sums.add_products(tile);
    if (block.blocks->zero_points != nullptr) sums.correct_zero_points(tile);
    tile.finish();
  }
};

// GEMV waits for memory, which a core reads a quarter faster as a few long streams than as one. So this takes `Streams`
// whole panels that lie `gap` panels apart. Each sum has the steps that it has in a tile, and so the same bits.
template <bool Vnni, int Streams>
void multiply_panels(const Block& block, int64_t panel, int64_t gap) {
  constexpr int vectors = panel_width / float_lanes;
  // In bytes, this covers the latency of memory at a stream's share of its bandwidth.
  constexpr int64_t ahead = 1024;
  const Floats d;
  const WordVector low_halves = hn::Set(Words(), 0x0F0F0F0F);
  const int64_t blocks = block.blocks->depth / block.blocks->block_size;
  const int64_t block_groups = block.blocks->block_size / QuantizedGroup::size;
  const int64_t word_gap = gap * block.panel_stride;
  const int64_t scale_gap = gap * blocks * panel_width;
  const auto* input = reinterpret_cast<const QuantizedGroup*>(word_at(block.input, block.input_offsets[0]));
  const Word* words = static_cast<const Word*>(block.weights) + panel * block.panel_stride;
  const float* scales = block.blocks->scales + (block.first_column + panel * panel_width) * blocks;
  const auto column_of = [&](int index) {
    return (panel + index / vectors * gap) * panel_width + index % vectors * float_lanes;
  };

  // A later panel's start has been fetched with the one before it.
  for (int64_t byte = 0; panel == 0 && byte < ahead; byte += line_bytes) {
    for (int stream = 0; stream < Streams; ++stream) {
      fetch_soon(reinterpret_cast<uintptr_t>(words + stream * word_gap) + byte);
      if (byte < ahead / group_words) fetch_soon(reinterpret_cast<uintptr_t>(scales + stream * scale_gap) + byte);
    }
  }

  Vector sums[Streams * vectors];
#pragma GCC unroll 6
  for (int index = 0; index < Streams * vectors; ++index)
    sums[index] = block.bias != nullptr ? hn::LoadU(d, block.bias + column_of(index)) : hn::Zero(d);
  for (const float* end = scales + blocks * panel_width; scales != end; scales += panel_width) {
    for (int64_t left = block_groups; left > 0; --left, ++input, words += group_words * panel_width) {
      const WordVector offset = hn::Set(Words(), input->offset);
#pragma GCC unroll 3
      for (int stream = 0; stream < Streams; ++stream) {
        Int4Dots<Vnni> dots[vectors];
#pragma GCC unroll 2
        for (int v = 0; v < vectors; ++v) dots[v].start(offset);
        fetch_soon(reinterpret_cast<uintptr_t>(scales + stream * scale_gap) + ahead / group_words);
#pragma GCC unroll 4
        for (int step = 0; step < group_words; ++step) {
          const Word* word = words + stream * word_gap + step * panel_width;
          fetch_soon(reinterpret_cast<uintptr_t>(word) + ahead);
#pragma GCC unroll 2
          for (int v = 0; v < vectors; ++v) {
            const WordVector both = load_words(word + v * float_lanes);
            dots[v].add(hn::And(both, low_halves), hn::Set(Words(), input->words[2 * step]));
            dots[v].add(hn::And(hn::ShiftRight<4>(both), low_halves), hn::Set(Words(), input->words[2 * step + 1]));
          }
        }
#pragma GCC unroll 2
        for (int v = 0; v < vectors; ++v) {
          const Vector scale =
              hn::Mul(hn::LoadU(d, scales + stream * scale_gap + v * float_lanes), hn::Set(d, input->scale));
          Vector& sum = sums[stream * vectors + v];
          sum = hn::MulAdd(hn::ConvertTo(d, dots[v].total(offset)), scale, sum);
        }
      }
    }
  }
#pragma GCC unroll 6
  for (int index = 0; index < Streams * vectors; ++index) {
    const int64_t place = block.output_offsets[0] + column_of(index);
    const Vector sum =
        block.residual != nullptr ? hn::Add(sums[index], hn::LoadU(d, block.residual + place)) : sums[index];
    hn::StoreU(activated(block.activation, sum), d, static_cast<float*>(block.output) + place);
  }
}

// A block of one row may have any number of columns.
template <bool Vnni>
void compute_int4_block(const Block& block) {
  // With narrower vectors, the arithmetic takes longer than the reading.
  if constexpr (float_lanes >= 8) {
    if (block.rows == 1 && block.blocks->zero_points == nullptr && block.columns % panel_width == 0) {
      constexpr std::array kernels{multiply_panels<Vnni, 1>, multiply_panels<Vnni, 2>, multiply_panels<Vnni, 3>};
      const int64_t panels = block.columns / panel_width;
      const int64_t gap = divide_up(panels, std::ssize(kernels));
      for (int64_t panel = 0; panel < gap; ++panel) kernels[(panels - 1 - panel) / gap](block, panel, gap);
      return;
    }
  }
  compute_tiles<Int4Tiles<Vnni>>(block);
}

template <bool Vnni>
constexpr MicroKernel int4_row(std::string_view name, InstructionSet features = target_features) {
  MicroKernel row = table_row<Int4Tiles<Vnni>>(name, DType::int8, DType::uint32, features);
  row.compute = compute_int4_block<Vnni>;
  return row;
}

constexpr MicroKernel rows[] = {
#if HWY_TARGET == HWY_AVX3
    int4_row<true>("4-bit vpdpbusd", InstructionSet::avx512_vnni),
#endif
    int4_row<false>("4-bit")};

std::span<const MicroKernel> list_rows() { return rows; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

std::span<const MicroKernel> int4_micro_kernels(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_rows), HWY_CHOOSE_NEON(list_rows), HWY_CHOOSE_AVX2(list_rows),
                      HWY_CHOOSE_AVX3(list_rows))();
}

}  // namespace treadle::cpu
#endif
