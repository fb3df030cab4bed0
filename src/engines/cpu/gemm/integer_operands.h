// What a GEMM of 8-bit integers needs beside its micro-kernel: rows in the kernel's type, and the terms that zero
// points add. With u = x - zero point, sum(u * (w - z)) = sum(x * w) - zero point * sum(w) - z * sum(u).
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engines/cpu/gemm/micro_kernel.h"

namespace treadle::cpu {

// The lists have a number for each column. All but `weight_sums` may be null.
struct IntegerColumns {
  const int32_t* weight_sums = nullptr;
  const int32_t* zero_points = nullptr;
  const int32_t* bias = nullptr;
  const float* scales = nullptr;
  float input_scale = 1;

  IntegerColumns from(int64_t column) const {
    return {weight_sums + column, word_at(zero_points, column), word_at(bias, column), word_at(scales, column),
            input_scale};
  }
};

// What the `starts` and `scales` of a block point to.
struct ColumnTerms {
  alignas(buffer_alignment) std::array<int32_t, block_columns> starts;
  alignas(buffer_alignment) std::array<float, block_columns> scales;
};

// A word that a packed row leaves out, since its products might saturate.
struct Outlier {
  int32_t row;
  int32_t position;
  // Its bytes less the base, as pairs of int16: first and third, second and fourth.
  uint32_t even;
  uint32_t odd;
};

// Rows of words. The runs meet consecutive rows of the weights.
struct IntegerRows {
  const void* input;
  std::span<const int64_t> offsets;
  std::span<const Run> runs;
  int64_t run_length;
  // Each byte is read exclusive-or this. 128 moves between the signed and the unsigned range.
  uint8_t flip;
};

// What limits the micro-kernels that may multiply some weights.
struct WeightSurvey {
  // Whether two neighbouring weights can saturate beside bytes of 255.
  bool may_saturate = false;
  bool is_symmetric = true;
  // The vectors that have such a pair, in words from the first panel, panel by panel. Empty if they are too many to
  // correct, or were not asked for.
  std::vector<uint32_t> saturating_vectors;
  // Whether they are so few that correcting their sums costs less than packing the rows.
  bool are_rare = false;
};

// A packed row may overwrite this many words after its end.
inline constexpr int64_t packing_slack = 16;

struct IntegerFunctions {
  // Fills `sums` for whole panels. It allocates only if it lists vectors.
  WeightSurvey (*survey_weights)(const void* panels, int64_t depth, int64_t columns, int32_t* sums, bool lists_vectors);
  // Takes up to `block_columns`, and the input's zero point as the micro-kernel reads it.
  void (*column_terms)(const IntegerColumns& columns, int64_t count, int32_t zero_point, ColumnTerms& terms);
  // Gives each pixel a word of `count` channels, at most four, which lie in planes. The other bytes are `filling`.
  void (*interleave_planes)(const uint8_t* planes, int64_t plane_stride, int64_t count, int64_t pixels, uint8_t filling,
                            Word* words);
  // Copies the rows so that they follow one another, each as one run.
  void (*pack)(const IntegerRows& rows, Word* packed);
  // The same for unsigned bytes, less `base`, which is below 128. A word with a byte that is then negative, or with a
  // pair that adds up to more than 256, becomes zero and is listed. Gives how many are, or -1 if the list is too short.
  int64_t (*pack_without_outliers)(const IntegerRows& rows, uint8_t base, Word* packed, std::span<Outlier> outliers);
  // Of unsigned bytes, each less the zero point.
  void (*sum_rows)(const IntegerRows& rows, int32_t zero_point, int32_t* sums);
  // Gives each row of a block starts of its own, `block_columns` apart: the block's, with the products of the
  // outliers, and less the row's sum times the weights' zero points, if there are any.
  void (*correct_starts)(const Block& block, std::span<const Outlier> outliers, const int32_t* row_sums,
                         const int32_t* zero_points, int32_t* starts);
  // Adds to those starts what saturation will take from the sums, at the block's share of a survey's vectors.
  void (*restore_saturated)(const Block& block, std::span<const uint32_t> vectors, int32_t* starts);
};

IntegerFunctions integer_functions(InstructionSet set);

// What is the same for all products with some weights.
struct IntegerKernels {
  explicit IntegerKernels(InstructionSet set)
      : functions(integer_functions(set)),
        fastest(&find_int8_kernel(set, Int8Limit::small_pairs)),
        for_symmetric(&find_int8_kernel(set, Int8Limit::symmetric_weights)),
        exact(&find_int8_kernel(set, Int8Limit::none)) {}

  IntegerFunctions functions;
  const MicroKernel* fastest;
  const MicroKernel* for_symmetric;
  const MicroKernel* exact;
};

struct IntegerOperands {
  const IntegerKernels* kernels;
  DType input_dtype;
  int32_t input_zero_point;
  IntegerColumns columns;
  const WeightSurvey* survey;
  // Each thread has `integer_workspace_bytes`, `workspace_stride` apart.
  std::byte* workspace;
  int64_t workspace_stride;
};

inline constexpr int64_t max_integer_block_rows = 16 * tile_rows;
// Past one outlier in so many words, a kernel that cannot saturate is faster.
inline constexpr int64_t words_for_each_outlier = 8;

// Takes the depth in words, as a number or a `Dim`. The packed rows come first, then their outliers.
template <class Size>
Size integer_workspace_bytes(Size depth) {
  constexpr int64_t bytes_of_word = word_bytes + int64_t{sizeof(Outlier)} / words_for_each_outlier;
  return depth * (max_integer_block_rows * bytes_of_word) + packing_slack * word_bytes;
}

// The rows of one pass over the columns, ready for a micro-kernel.
class IntegerBlocks {
 public:
  // `block` has the rows. They will meet so many columns, and are replaced if they must be packed.
  IntegerBlocks(const IntegerOperands& operands, Block& block, int64_t columns, int thread);

  // `block` has those rows, and the weights of the columns from its `first_column` on.
  void compute(Block block) const;

 private:
  // Gives false if the outliers are too many.
  bool pack_without_outliers(const IntegerRows& rows, int64_t columns, Word* packed);

  const IntegerOperands& operands_;
  const MicroKernel* kernel_;
  // As the micro-kernel reads the input.
  int32_t zero_point_;
  std::span<const Outlier> outliers_;
  std::span<const uint32_t> saturating_vectors_;
  std::array<int64_t, max_integer_block_rows> packed_offsets_;
  std::array<int32_t, max_integer_block_rows> row_sums_;
};

}  // namespace treadle::cpu
