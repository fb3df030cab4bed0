#include "engines/cpu/products/block.h"

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/block.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/run_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

struct FloatTiles {
  // The sums take 24 of 32 registers, or 12 of 16.
  static constexpr int vectors = has_many_registers ? 4 : 2;
  static constexpr int rows_of(int width) {
    if (width <= vectors) return tile_rows;
    return float_lanes > 1 ? 10 - 2 * width : 0;
  }
  static constexpr bool is_one_instruction = float_lanes > 1;

  // Left to choose among the instruction's forms, GCC moves sums between registers in an unrolled loop.
  static HWY_INLINE void accumulate(Vector a, Vector b, Vector& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // As an operand itself, an element of an array would stay in memory.
    auto total = sum.raw;
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a.raw), "v"(b.raw));
    sum.raw = total;
#else
    sum = hn::MulAdd(a, b, sum);
#endif
  }

  template <class Tile>
  static HWY_INLINE void compute(const Block& block, Tile& tile, Lookahead ahead) {
    tile.fetch_results();
    tile.fill([&](int v) HWY_ATTR { return tile.bias(v); });
    for (const Run& run : block.runs) RunSums<FloatTiles, Tile>(block, tile).add(run, ahead);
    tile.finish();
  }
};

}  // namespace

void compute_block(const Block& block) { compute_tiles<FloatTiles>(block); }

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
