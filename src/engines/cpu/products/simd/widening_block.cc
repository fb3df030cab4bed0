#include "engines/cpu/products/narrow_block.h"

#include <algorithm>

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/products/simd/widening_block.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/products/simd/tile-inl.h"
#include "engines/cpu/simd/float16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// The columns that are widened together: enough to hide the latency of a row's sums.
constexpr int strip_vectors = 4;
constexpr int64_t strip_columns = strip_vectors * float_lanes;

// Code `index` of each element, as a float.
template <class Element>
HWY_INLINE Vector widen(const Element* source, [[maybe_unused]] int index) {
  const Floats d;
  const hn::RebindToSigned<Floats> integers;
  if constexpr (std::is_same_v<Element, uint16_t>) {
    return load_float16(d, source);
  } else if constexpr (std::is_same_v<Element, uint32_t>) {
    const auto words = hn::BitCast(integers, hn::LoadU(hn::RebindToUnsigned<Floats>(), source));
    return hn::ConvertTo(d, hn::And(hn::ShiftRightSame(words, 4 * index), hn::Set(integers, 15)));
  } else {
    return hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<Element, Floats>(), source)));
  }
}

template <class Element>
class Strip {
 public:
  // Vectors past the last column repeat the one before.
  HWY_INLINE Strip(const NarrowWeights& weights, int64_t first_column, int64_t columns)
      : weights_(weights), panel_elements_(weights.depth / codes_per_element * panel_width) {
    const int64_t blocks = divide_up(weights.depth, weights.block_size);
#pragma GCC unroll 4
    for (int v = 0; v < strip_vectors; ++v) {
      const int64_t column = first_column + std::min<int64_t>(v, (columns - 1) / float_lanes) * float_lanes;
      codes_[v] =
          static_cast<const Element*>(weights.codes) + column / panel_width * panel_elements_ + column % panel_width;
      scale_offsets_[v] = column / panel_width * blocks * panel_width + column % panel_width;
    }
  }

  // To the rows from 0 of panels that are `panel_stride` apart.
  HWY_INLINE void store(int64_t begin, int64_t end, float* panels, int64_t panel_stride) const {
    for (int64_t block = begin / weights_.block_size, row = begin; row < end; ++block) {
      Vector scales[strip_vectors];
      Vector shifts[strip_vectors];
      load_factors(block, scales, shifts);
      const int64_t stop = std::min((block + 1) * weights_.block_size, end);
      visit(row, stop, [&](int64_t k, int v, Vector code) HWY_ATTR {
        float* target = panels + (k - begin) * panel_width + v * float_lanes / panel_width * panel_stride;
        hn::Store(is_scaled ? hn::MulAdd(code, scales[v], shifts[v]) : code, Floats(),
                  target + v * float_lanes % panel_width);
      });
      row = stop;
    }
  }

  // `x` starts at `begin`. A block's scale and zero point are applied once, to its sums.
  HWY_INLINE void multiply_row(int64_t begin, int64_t end, const float* x, float* results) const {
    const Floats d;
    Vector totals[strip_vectors] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int64_t block = begin / weights_.block_size, row = begin; row < end; ++block) {
      Vector sums[strip_vectors] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      Vector input_sum = hn::Zero(d);
      const int64_t stop = std::min((block + 1) * weights_.block_size, end);
      visit(row, stop, [&](int64_t k, int v, Vector code) HWY_ATTR {
        const Vector input = hn::Set(d, x[k - begin]);
        if (is_scaled && v == 0) input_sum = hn::Add(input_sum, input);
        sums[v] = hn::MulAdd(input, code, sums[v]);
      });
      Vector scales[strip_vectors];
      Vector shifts[strip_vectors];
      load_factors(block, scales, shifts);
#pragma GCC unroll 4
      for (int v = 0; v < strip_vectors; ++v) {
        totals[v] = hn::MulAdd(sums[v], scales[v], hn::MulAdd(input_sum, shifts[v], totals[v]));
      }
      row = stop;
    }
#pragma GCC unroll 4
    for (int v = 0; v < strip_vectors; ++v) hn::Store(totals[v], d, results + v * float_lanes);
  }

 private:
  static constexpr bool is_scaled = !std::is_same_v<Element, uint16_t>;
  static constexpr int codes_per_element = std::is_same_v<Element, uint32_t> ? codes_per_word : 1;

  // A weight is code * scale + shift.
  HWY_INLINE void load_factors(int64_t block, Vector (&scales)[strip_vectors], Vector (&shifts)[strip_vectors]) const {
    const Floats d;
#pragma GCC unroll 4
    for (int v = 0; v < strip_vectors; ++v) {
      const int64_t offset = scale_offsets_[v] + block * panel_width;
      scales[v] = is_scaled ? hn::LoadU(d, weights_.scales + offset) : hn::Set(d, 1.0F);
      const Vector zero_point = weights_.zero_points != nullptr ? hn::LoadU(d, weights_.zero_points + offset)
                                                                : hn::Set(d, default_zero_point(weights_.dtype));
      shifts[v] = hn::Neg(hn::Mul(zero_point, scales[v]));
    }
  }

  // Calls `use(row, vector, codes)`, and fetches the same part of the next block of columns.
  template <class Use>
  HWY_INLINE void visit(int64_t begin, int64_t end, const Use& use) const {
    const int64_t next_block = block_panels * panel_elements_ * int64_t{sizeof(Element)};
    for (int64_t k = begin, offset = begin / codes_per_element * panel_width; k < end;
         k += codes_per_element, offset += panel_width) {
#pragma GCC unroll 4
      for (int v = 0; v < strip_vectors; v += static_cast<int>(panel_width / float_lanes)) {
        fetch_later(codes_[v] + offset, next_block);
      }
#pragma GCC unroll 8
      for (int index = 0; index < codes_per_element; ++index) {
#pragma GCC unroll 4
        for (int v = 0; v < strip_vectors; ++v) use(k + index, v, widen(codes_[v] + offset, index));
      }
    }
  }

  const NarrowWeights weights_;
  int64_t panel_elements_;
  const Element* codes_[strip_vectors];
  int64_t scale_offsets_[strip_vectors];
};

// Leaves in `panels` the weights that `block` now stands for.
template <class Element>
void prepare_block(Block& block, float* panels) {
  const int64_t first_row = block.first_row;
  static constexpr float one = 1;
  static constexpr int64_t no_offset = 0;
  const bool is_one_row = block.narrow->is_one_row;
  const int64_t end = first_row + block.run_length;
  block.panel_stride = is_one_row ? panel_width : block.run_length * panel_width;
  const int64_t columns = block.columns;
  for (int64_t column = 0; column < columns; column += strip_columns) {
    const Strip<Element> strip(*block.narrow, block.first_column + column, columns - column);
    float* target = panels + column / panel_width * block.panel_stride + column % panel_width;
    if (is_one_row) {
      strip.multiply_row(first_row, end, block.input + block.input_offsets[0], target);
    } else {
      strip.store(first_row, end, target, block.panel_stride);
    }
  }
  if (!is_one_row) return;
  // The sums, as weights that are multiplied by 1, get the usual bias, residual and activation.
  block.input = &one;
  block.input_offsets = &no_offset;
  block.run_length = 1;
}

void compute_narrow_block(const Block& narrow_block) {
  Block block = narrow_block;
  alignas(buffer_alignment) float panels[most_widened_depth(std::numeric_limits<int>::max()) * block_columns];
  switch (block.narrow->dtype) {
    case DType::float16: prepare_block<uint16_t>(block, panels); break;
    case DType::uint8: prepare_block<uint8_t>(block, panels); break;
    default: prepare_block<uint32_t>(block, panels);
  }
  block.weights = panels;
  block.next_weights = 0;
  compute_block(block);
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

BlockKernel widening_block_kernel(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(compute_narrow_block), HWY_CHOOSE_NEON(compute_narrow_block),
                      HWY_CHOOSE_AVX2(compute_narrow_block), HWY_CHOOSE_AVX3(compute_narrow_block));
}

}  // namespace treadle::cpu
#endif
