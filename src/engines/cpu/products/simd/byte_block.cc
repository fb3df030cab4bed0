#include <memory>

#include "engines/cpu/products/narrow_block.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/byte_block.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/byte_dot-inl.h"
#include "engines/cpu/products/simd/run_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// Sums may wrap, as those of the reference do.
using Wrapping = hn::RebindToUnsigned<Floats>;

HWY_INLINE Vector subtract_product(Vector sums, Vector factors, uint32_t factor) {
  const Wrapping d;
  return hn::BitCast(Floats(), hn::Sub(hn::BitCast(d, sums), hn::Mul(hn::BitCast(d, factors), hn::Set(d, factor))));
}

HWY_INLINE Vector load_weights(const Block& block, int64_t row, int v) {
  return load_from_panels(block.weights + row * panel_width, block.panel_stride, v);
}

// Of the codes of one row of the input, each less the zero point.
HWY_NOINLINE uint32_t sum_row(const Block& block, const float* row) {
  const WordVector ones = hn::Set(Words(), 0x01010101);
  WordVector sums = hn::Zero(Words());
  for (const Run& run : block.runs) {
    const float* words = row + run.input_offset;
    for (int64_t k = 0; k < block.run_length; k += float_lanes) {
      const size_t lanes = std::min(block.run_length - k, float_lanes);
      sums = add_byte_dot<false>(as_words(load_partial(Floats(), words + k, lanes)), ones, sums);
    }
  }
  const int64_t count = std::ssize(block.runs) * block.run_length * bytes_per_word;
  return static_cast<uint32_t>(hn::GetLane(hn::SumOfLanes(Words(), sums)) - count * block.narrow->input.zero_point);
}

enum class ByteDot : uint8_t {
  // In 16 bits, where each operand takes two registers.
  widened,
  // Sums pairs of products in 16 bits. The few steps at which that can saturate are put right afterwards.
  paired,
  vnni,
};

template <ByteDot Dot>
struct ByteTiles {
  static constexpr int vectors = Dot == ByteDot::vnni ? 4 : 2;
  static constexpr int rows_of(int width) {
    if (width > vectors) return 0;
    if (has_many_registers) return tile_rows;
    return Dot == ByteDot::paired ? 5 : 4;
  }
  static constexpr bool is_unrolled = Dot != ByteDot::widened;

  static HWY_INLINE void accumulate(Vector input, Vector weights, Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // With no cast in between, the sum stays in its register.
    auto total = sum.raw;
    if constexpr (Dot == ByteDot::vnni) {
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(input.raw), "v"(weights.raw));
    } else if constexpr (Dot == ByteDot::paired) {
      const HalfVector pairs = multiply_byte_pairs(as_words(input), as_words(weights));
      const WordVector dots = multiply_pairs(pairs, hn::Set(Halves(), 1));
      if constexpr (has_many_registers) {
        total = as_floats(hn::Add(as_words(sum), dots)).raw;
      } else {
        asm volatile("vpaddd %1, %0, %0" : "+v"(total) : "v"(dots.raw));
      }
    }
    sum.raw = total;
#endif
    if constexpr (Dot == ByteDot::widened)
      sum = as_floats(add_byte_dot<false>(as_words(input), as_words(weights), as_words(sum)));
  }

  template <int Rows, int Vectors>
  static HWY_INLINE void restore_saturated_sums(const Block& block, Tile<Rows, Vectors>& tile) {
    for (const Run& step : block.narrow->saturating_steps) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Vector weights = load_weights(block, step.weight_row, v);
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
          const Vector input = hn::Set(Floats(), tile.input_row(row)[step.input_offset]);
          Vector saturated = hn::Zero(Floats());
          accumulate(input, weights, saturated);
          const WordVector others = hn::Sub(as_words(tile.sums[row][v]), as_words(saturated));
          tile.sums[row][v] = as_floats(add_byte_dot<false>(as_words(input), as_words(weights), others));
        }
      }
    }
  }

  // Until they are scaled, the tile's sums hold the bits of integers.
  template <int Rows, int Vectors>
  static HWY_INLINE void compute(const Block& block, Tile<Rows, Vectors>& tile, Lookahead ahead) {
    const NarrowWeights& narrow = *block.narrow;
    const auto own = [&](const auto* list) { return reinterpret_cast<const float*>(list + block.first_column); };
    uint32_t row_sums[Rows] = {};
    for (int row = 0; row < Rows && narrow.byte_zero_points != nullptr; ++row)
      row_sums[row] = sum_row(block, tile.input_row(row));

    tile.fetch_results();
    tile.fill([&](int v) HWY_ATTR {
      return subtract_product(hn::Zero(Floats()), tile.load(own(narrow.code_sums), v), narrow.input.zero_point);
    });
    for (const Run& run : block.runs) RunSums<ByteTiles, Tile<Rows, Vectors>>().add(block, run, ahead, tile);
    if constexpr (Dot == ByteDot::paired) restore_saturated_sums(block, tile);
    if (narrow.byte_zero_points != nullptr) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const Vector zero_points = tile.load(own(narrow.byte_zero_points), v);
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
          tile.sums[row][v] = subtract_product(tile.sums[row][v], zero_points, row_sums[row]);
        }
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Vector scale = hn::Mul(tile.load(own(narrow.scales), v), hn::Set(Floats(), narrow.input.scale));
      const Vector bias = tile.bias(v);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        tile.sums[row][v] = hn::MulAdd(hn::ConvertTo(Floats(), as_words(tile.sums[row][v])), scale, bias);
      }
    }
    tile.finish();
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

void compute_strip_without_vnni(const Block& strip) {
  // Two weights whose sum is no larger in magnitude keep two products with bytes within 16 bits.
  constexpr int16_t largest_safe_pair = 128;
  // Putting a step right takes as long as three, and widening adds half to each.
  constexpr int64_t steps_for_each_saturating = 8;
  // Fewer do not repay the search.
  constexpr int least_rows = 5;
  constexpr int64_t most_steps = 192;
  if (strip.rows < least_rows) return compute_strip<ByteTiles<ByteDot::widened>>(strip);

  // Left unset, since most of it stays unused.
  alignas(Run) std::byte storage[most_steps * sizeof(Run)];
  auto* const steps = reinterpret_cast<Run*>(storage);
  const int64_t limit = std::min(std::ssize(strip.runs) * strip.run_length / steps_for_each_saturating, most_steps);
  const int last_vector = strip.columns > float_lanes ? 1 : 0;
  const auto pair_sums = [&](int64_t row, int v) HWY_ATTR {
    return hn::Abs(multiply_byte_pairs(hn::Set(Words(), 0x01010101), as_words(load_weights(strip, row, v))));
  };
  int64_t count = 0;
  for (const Run& run : strip.runs) {
    for (int64_t k = 0; k < strip.run_length; ++k) {
      const HalfVector largest = hn::Max(pair_sums(run.weight_row + k, 0), pair_sums(run.weight_row + k, last_vector));
      if (HWY_LIKELY(hn::AllFalse(Halves(), hn::Gt(largest, hn::Set(Halves(), largest_safe_pair))))) continue;
      if (count == limit) return compute_strip<ByteTiles<ByteDot::widened>>(strip);
      std::construct_at(steps + count++, Run{run.input_offset + k, run.weight_row + k});
    }
  }
  NarrowWeights narrow = *strip.narrow;
  narrow.saturating_steps = {steps, static_cast<size_t>(count)};
  Block noted = strip;
  noted.narrow = &narrow;
  compute_strip<ByteTiles<ByteDot::paired>>(noted);
}

BlockKernel choose_byte_kernel([[maybe_unused]] bool has_vnni) {
#if HWY_TARGET == HWY_AVX3
  if (has_vnni) return compute_tiles<ByteTiles<ByteDot::vnni>>;
#endif
  return compute_tiles<ByteTiles<ByteDot::paired>, compute_strip_without_vnni>;
}

#else

BlockKernel choose_byte_kernel(bool /*has_vnni*/) { return compute_tiles<ByteTiles<ByteDot::widened>>; }

#endif

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

BlockKernel byte_block_kernel(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(choose_byte_kernel), HWY_CHOOSE_NEON(choose_byte_kernel),
                      HWY_CHOOSE_AVX2(choose_byte_kernel),
                      HWY_CHOOSE_AVX3(choose_byte_kernel))(set == InstructionSet::avx512_vnni);
}

}  // namespace treadle::cpu
#endif
