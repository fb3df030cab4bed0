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

template <bool Vnni>
struct ByteTiles {
  // Without VNNI each operand takes two registers.
  static constexpr int vectors = Vnni ? 4 : 2;
  static constexpr int rows_of(int width) {
    if (width > vectors) return 0;
    return has_many_registers ? tile_rows : 4;
  }
  static constexpr bool is_one_instruction = Vnni;

  static HWY_INLINE void accumulate(Vector input, Vector weights, Vector& sum) {
#if HWY_TARGET == HWY_AVX3
    // With no cast in between, the sum stays in its register.
    if constexpr (Vnni) {
      auto total = sum.raw;
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(input.raw), "v"(weights.raw));
      sum.raw = total;
      return;
    }
#endif
    sum = as_floats(add_byte_dot<false>(as_words(input), as_words(weights), as_words(sum)));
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
    for (const Run& run : block.runs) RunSums<ByteTiles, Tile<Rows, Vectors>>(block, tile).add(run, ahead);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      if (narrow.byte_zero_points == nullptr) break;
      const Vector zero_points = tile.load(own(narrow.byte_zero_points), v);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        tile.sums[row][v] = subtract_product(tile.sums[row][v], zero_points, row_sums[row]);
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

BlockKernel choose_byte_kernel(bool has_vnni) {
  if (has_vnni) return compute_tiles<ByteTiles<may_have_vnni>>;
  return compute_tiles<ByteTiles<false>>;
}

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
