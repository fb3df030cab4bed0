// Prepares the rows, and the terms of zero points, for the int8 micro-kernels.
#include "engines/cpu/gemm/integer_operands.h"

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/gemm/simd/integer_operands.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/gemm/simd/column_terms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE WordVector in_each_byte(uint8_t value) {
  return hn::Set(Words(), static_cast<int32_t>(0x01010101U * value));
}

HWY_INLINE void store_words(WordVector words, Word* target) {
  hn::StoreU(words, Words(), reinterpret_cast<int32_t*>(target));
}

// Gives the first and third, or the second and fourth, of each word's signed bytes as int16.
template <bool Odd>
HWY_INLINE WordVector widen_bytes(WordVector words) {
#if HWY_TARGET == HWY_SCALAR
  const auto half = [&](int bit) {
    return static_cast<uint16_t>(static_cast<int8_t>(hn::GetLane(words) >> (bit + (Odd ? 8 : 0))));
  };
  return hn::Set(Words(), static_cast<int32_t>(half(0) | uint32_t{half(16)} << 16U));
#else
  const auto halves = hn::BitCast(hn::Repartition<int16_t, Words>(), words);
  return hn::BitCast(Words(), hn::ShiftRight<8>(Odd ? halves : hn::ShiftLeft<8>(halves)));
#endif
}

// Says of each word whether a byte is -128.
HWY_INLINE auto has_lowest_byte(WordVector words) {
  const WordVector moved = hn::Xor(words, in_each_byte(128));
  return hn::Ne(hn::And(hn::AndNot(moved, wrapping_subtract(moved, in_each_byte(1))), in_each_byte(128)),
                hn::Zero(Words()));
}

WeightSurvey survey_weights(const void* panels, int64_t depth, int64_t columns, int32_t* sums, bool lists_vectors) {
  // Beside bytes of 255, two weights of one sign saturate once their sum is larger in size.
  const WordVector max_safe_pair = hn::Set(Words(), 128);
  // A correction costs about three times what the product does.
  const int64_t all_vectors = packed_size(depth, columns) / float_lanes;
  const int64_t most_listed = lists_vectors && all_vectors * float_lanes <= UINT32_MAX ? all_vectors / 8 : 0;
  WeightSurvey survey;
  int64_t saturating = 0;
  auto has_lowest = hn::FirstN(Words(), 0);
  for (int64_t column = 0; column < round_up(columns, panel_width); column += float_lanes) {
    int64_t index = column / panel_width * depth * panel_width + column % panel_width;
    WordVector total = hn::Zero(Words());
    for (int64_t k = 0; k < depth; ++k, index += panel_width) {
      const WordVector words = load_words(static_cast<const Word*>(panels) + index);
      const WordVector low = add_byte_dot<false>(hn::Set(Words(), 0x0101), words, hn::Zero(Words()));
      const WordVector high = add_byte_dot<false>(hn::Set(Words(), 0x01010000), words, hn::Zero(Words()));
      total = wrapping_add(total, hn::Add(low, high));
      has_lowest = hn::Or(has_lowest, has_lowest_byte(words));
      const bool is_safe = hn::AllFalse(Words(), hn::Gt(hn::Max(hn::Abs(low), hn::Abs(high)), max_safe_pair));
      saturating += is_safe ? 0 : 1;
      if (saturating <= most_listed && !is_safe) survey.saturating_vectors.push_back(static_cast<uint32_t>(index));
    }
    hn::StoreU(total, Words(), sums + column);
  }
  if (saturating > most_listed) survey.saturating_vectors = std::vector<uint32_t>();
  survey.may_saturate = saturating > 0;
  survey.is_symmetric = hn::AllFalse(Words(), has_lowest);
  survey.are_rare = saturating <= most_listed / 3;
  return survey;
}

void block_terms(const IntegerColumns& columns, int64_t count, int32_t zero_point, ColumnTerms& terms) {
  column_terms(columns, count, zero_point, terms.starts.data(), terms.scales.data());
}

void interleave_planes(const uint8_t* planes, int64_t plane_stride, int64_t count, int64_t pixels, uint8_t filling,
                       Word* words) {
  const hn::Rebind<uint8_t, Words> bytes;
  const WordVector unused =
      count < word_bytes ? hn::ShiftLeftSame(in_each_byte(filling), 8 * static_cast<int>(count)) : hn::Zero(Words());
  for (int64_t pixel = 0; pixel < pixels; pixel += float_lanes) {
    const size_t lanes = std::min(pixels - pixel, float_lanes);
    WordVector word = unused;
#pragma GCC unroll 4
    for (int plane = 0; plane < word_bytes; ++plane) {
      if (plane == count) break;
      const uint8_t* source = planes + plane * plane_stride + pixel;
      word = hn::Or(word,
                    hn::ShiftLeftSame(hn::PromoteTo(Words(), lanes == float_lanes ? hn::LoadU(bytes, source)
                                                                                  : load_partial(bytes, source, lanes)),
                                      8 * plane));
    }
    store_lanes(as_floats(word), reinterpret_cast<float*>(words + pixel), lanes);
  }
}

// Calls `use(row, position, words, count)` for each vector of each row, of which the first `count` lanes are the row's.
template <class Use>
HWY_INLINE void for_each_vector(const IntegerRows& rows, size_t begin, size_t end, const Use& use) {
  const WordVector flip = in_each_byte(rows.flip);
  const int64_t length = rows.run_length;
  const std::span runs = rows.runs;
  for (size_t row = begin; row < end; ++row) {
    const Word* first = static_cast<const Word*>(rows.input) + rows.offsets[row];
    int64_t position = 0;
    for (const Run& run : runs) {
      const Word* words = first + run.input_offset;
      int64_t k = 0;
      for (; k + float_lanes <= length; k += float_lanes)
        use(row, position + k, hn::Xor(load_words(words + k), flip), float_lanes);
      if (k < length) use(row, position + k, hn::Xor(load_some_words(words + k, length - k), flip), length - k);
      position += length;
    }
  }
}

void pack(const IntegerRows& rows, Word* packed) {
  const int64_t depth = std::ssize(rows.runs) * rows.run_length;
  for_each_vector(rows, 0, rows.offsets.size(),
                  [=](int64_t row, int64_t position, WordVector words, int64_t /*count*/)
                      HWY_ATTR { store_words(words, packed + row * depth + position); });
}

// Says of each word whether no byte is below the base, and `moved`, the bytes less the base, add up to at most 256 in
// each pair. Their products with any two weights then fit an int16.
HWY_INLINE auto cannot_saturate([[maybe_unused]] WordVector words, [[maybe_unused]] WordVector bases,
                                WordVector& moved) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::Repartition<uint8_t, Words> bytes;
  const hn::RebindToUnsigned<Halves> pairs;
  moved = hn::BitCast(Words(), hn::Sub(hn::BitCast(bytes, words), hn::BitCast(bytes, bases)));
  const auto below = hn::SaturatedSub(hn::BitCast(bytes, bases), hn::BitCast(bytes, words));
  const auto above =
      hn::SaturatedSub(hn::BitCast(pairs, multiply_byte_pairs(moved, in_each_byte(1))), hn::Set(pairs, 256));
  return hn::Eq(hn::Or(hn::BitCast(Words(), below), hn::BitCast(Words(), above)), hn::Zero(Words()));
#else
  // No other processor has a kernel that saturates.
  moved = hn::Zero(Words());
  return hn::FirstN(Words(), 0);
#endif
}

HWY_INLINE Outlier outlier_of(int64_t row, int64_t position, uint32_t word, uint8_t base) {
  // The bit above each int16 takes its borrow.
  const auto less_base = [=](uint32_t pair) {
    return ((pair & 0x00FF00FFU) + 0x80008000U - base * 0x00010001U) ^ 0x80008000U;
  };
  return {static_cast<int32_t>(row), static_cast<int32_t>(position), less_base(word), less_base(word >> 8U)};
}

int64_t pack_without_outliers(const IntegerRows& rows, uint8_t base, Word* packed, std::span<Outlier> outliers) {
  const int64_t depth = std::ssize(rows.runs) * rows.run_length;
  const WordVector bases = in_each_byte(base);
  size_t listed = 0;
  const auto pack_vector = [&](int64_t row, int64_t position, WordVector words, int64_t count) HWY_ATTR {
    WordVector moved = words;
    const auto fits = cannot_saturate(words, bases, moved);
    store_words(hn::IfThenElseZero(fits, moved), packed + row * depth + position);
    std::array<uint8_t, 8> mask{};
    hn::StoreMaskBits(Words(), fits, mask.data());
    uint32_t lanes = ~(mask[0] | uint32_t{mask[1]} << 8U) & ((1U << count) - 1);
    if (HWY_LIKELY(lanes == 0)) return;
    HWY_ALIGN int32_t values[float_lanes];
    hn::Store(words, Words(), values);
    for (; lanes != 0 && listed++ < outliers.size(); lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      outliers[listed - 1] = outlier_of(row, position + lane, values[lane], base);
    }
  };
  // The first rows tell whether it is worth going on.
  const size_t first_rows = std::min<size_t>(rows.offsets.size(), tile_rows);
  for_each_vector(rows, 0, first_rows, pack_vector);
  if (listed * rows.offsets.size() > 2 * first_rows * outliers.size()) return -1;
  for_each_vector(rows, first_rows, rows.offsets.size(), pack_vector);
  return listed <= outliers.size() ? static_cast<int64_t>(listed) : -1;
}

void sum_rows(const IntegerRows& rows, int32_t zero_point, int32_t* sums) {
  const auto excess = static_cast<uint32_t>(std::ssize(rows.runs) * rows.run_length * word_bytes * zero_point);
  for (size_t row = 0; row < rows.offsets.size(); ++row) {
    WordVector total = hn::Zero(Words());
    for_each_vector(
        rows, row, row + 1, [&](int64_t /*row*/, int64_t /*position*/, WordVector words, int64_t count) HWY_ATTR {
          total = add_byte_dot<false>(hn::IfThenElseZero(hn::FirstN(Words(), count), words), in_each_byte(1), total);
        });
    const uint32_t sum = hn::GetLane(hn::SumOfLanes(WrappingWords(), hn::BitCast(WrappingWords(), total)));
    sums[row] = static_cast<int32_t>(sum - excess);
  }
}

void correct_starts(const Block& block, std::span<const Outlier> outliers, const int32_t* row_sums,
                    const int32_t* zero_points, int32_t* starts) {
  const int64_t columns = block.columns;
  const int64_t rows = block.rows;
  for (int64_t column = 0; column < columns; column += float_lanes) {
    const WordVector shared = hn::LoadU(Words(), block.starts + column);
    if (zero_points == nullptr) {
      for (int64_t row = 0; row < rows; ++row) hn::Store(shared, Words(), starts + row * block_columns + column);
      continue;
    }
    const WordVector own = load_partial(Words(), zero_points + column, std::min(columns - column, float_lanes));
    for (int64_t row = 0; row < rows; ++row) {
      const WordVector excess = wrapping_multiply(own, hn::Set(Words(), row_sums[row]));
      hn::Store(wrapping_subtract(shared, excess), Words(), starts + row * block_columns + column);
    }
  }
  const int64_t panel_stride = block.panel_stride;
  const auto* const panels = static_cast<const Word*>(block.weights);
  for (const Outlier& outlier : outliers) {
    const WordVector even = hn::Set(Words(), static_cast<int32_t>(outlier.even));
    const WordVector odd = hn::Set(Words(), static_cast<int32_t>(outlier.odd));
    const Word* weights = panels + outlier.position * panel_width;
    int32_t* sums = starts + outlier.row * block_columns;
    for (int64_t column = 0; column < columns; column += panel_width, weights += panel_stride, sums += panel_width) {
#pragma GCC unroll 4
      for (int64_t lane = 0; lane < panel_width; lane += float_lanes) {
        const WordVector words = load_words(weights + lane);
        const WordVector half = add_pair_dot<false>(even, widen_bytes<false>(words), hn::Load(Words(), sums + lane));
        hn::Store(add_pair_dot<false>(odd, widen_bytes<true>(words), half), Words(), sums + lane);
      }
    }
  }
}

void restore_saturated([[maybe_unused]] const Block& block, [[maybe_unused]] std::span<const uint32_t> vectors,
                       [[maybe_unused]] int32_t* starts) {
  // No other processor has a kernel that saturates.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const auto panel_stride = static_cast<uint32_t>(block.panel_stride);
  const auto run_length = static_cast<uint32_t>(block.run_length);
  const auto first_word = static_cast<uint32_t>(block.first_column / panel_width * panel_stride);
  const std::span offsets(block.input_offsets, block.rows);
  for (const uint32_t vector : vectors) {
    const uint32_t word = vector - first_word;
    const uint32_t position = word % panel_stride / panel_width;
    const Word* const input =
        static_cast<const Word*>(block.input) + block.runs[position / run_length].input_offset + position % run_length;
    const WordVector weights = load_words(static_cast<const Word*>(block.weights) + word);
    const WordVector even = hn::And(weights, hn::Set(Words(), 0x00FF00FF));
    const WordVector odd = hn::Xor(weights, even);
    int32_t* sums = starts + word / panel_stride * panel_width + word % panel_width;
    for (const int64_t offset : offsets) {
      const WordVector x = hn::Set(Words(), word_bits(input + offset));
      // A single product fits 16 bits, and so does what a pair loses, though the sum on the way may wrap.
      const HalfVector lost =
          hn::Sub(hn::Add(multiply_byte_pairs(x, even), multiply_byte_pairs(x, odd)), multiply_byte_pairs(x, weights));
      hn::Store(hn::Add(hn::Load(Words(), sums), multiply_pairs(lost, hn::Set(Halves(), 1))), Words(), sums);
      sums += block_columns;
    }
  }
#endif
}

IntegerFunctions list_functions() {
  return {survey_weights,        block_terms, interleave_planes, pack,
          pack_without_outliers, sum_rows,    correct_starts,    restore_saturated};
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

IntegerFunctions integer_functions(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_functions), HWY_CHOOSE_NEON(list_functions),
                      HWY_CHOOSE_AVX2(list_functions), HWY_CHOOSE_AVX3(list_functions))();
}

}  // namespace treadle::cpu
#endif
