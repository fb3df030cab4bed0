#include "engines/cpu/gemm/integer_operands.h"

#include <algorithm>

namespace treadle::cpu {

IntegerBlocks::IntegerBlocks(const IntegerOperands& operands, Block& block, int64_t columns, int thread)
    : operands_(operands), kernel_(operands.kernels->fastest), zero_point_(operands.input_zero_point) {
  const uint8_t to_unsigned = operands.input_dtype == DType::int8 ? 128 : 0;
  IntegerRows rows{
      block.input, {block.input_offsets, static_cast<size_t>(block.rows)}, block.runs, block.run_length, to_unsigned};
  zero_point_ += to_unsigned;
  if (operands.columns.zero_points != nullptr)
    operands.kernels->functions.sum_rows(rows, zero_point_, row_sums_.data());
  auto* const packed = reinterpret_cast<Word*>(operands.workspace + thread * operands.workspace_stride);
  const WeightSurvey& survey = *operands.survey;
  bool is_packed = false;
  if (kernel_->limit == Int8Limit::small_pairs && survey.may_saturate) {
    // Shallow rows cost more to pack and to correct than the faster kernel saves.
    constexpr int64_t min_corrected_depth = 12;
    is_packed = !survey.are_rare && std::ssize(rows.runs) * rows.run_length >= min_corrected_depth &&
                pack_without_outliers(rows, columns, packed);
    if (!is_packed) saturating_vectors_ = survey.saturating_vectors;
    if (!is_packed && saturating_vectors_.empty())
      kernel_ = survey.is_symmetric ? operands.kernels->for_symmetric : operands.kernels->exact;
  }
  if (kernel_->input == DType::int8) {
    rows.flip ^= 128U;
    zero_point_ -= 128;
  }
  if (!is_packed && rows.flip == 0) return;
  if (!is_packed) operands.kernels->functions.pack(rows, packed);
  const int64_t depth = std::ssize(rows.runs) * rows.run_length;
  for (int row = 0; row < block.rows; ++row) packed_offsets_[row] = row * depth;
  block.input = packed;
  block.input_offsets = packed_offsets_.data();
  block.runs = single_run;
  block.run_length = depth;
}

bool IntegerBlocks::pack_without_outliers(const IntegerRows& rows, int64_t columns, Word* packed) {
  // Calibration leaves most values near the zero point. More of the window lies below it, since a single value
  // that is too small is an outlier, but one that is large only beside another.
  constexpr int32_t reach_below = 76;
  const auto base = static_cast<uint8_t>(std::clamp(zero_point_ - reach_below, 0, 127));
  const int64_t words = std::ssize(rows.offsets) * std::ssize(rows.runs) * rows.run_length;
  // Listing an outlier costs as much as correcting it for this many columns, so narrow layers can afford fewer.
  constexpr int64_t columns_of_listing = 160;
  const std::span room(reinterpret_cast<Outlier*>(packed + words + packing_slack),
                       static_cast<size_t>(words * columns / (columns + columns_of_listing) / words_for_each_outlier));
  const int64_t count = operands_.kernels->functions.pack_without_outliers(rows, base, packed, room);
  if (count < 0) return false;
  outliers_ = room.first(count);
  zero_point_ -= base;
  return true;
}

void IntegerBlocks::compute(Block block) const {
  const IntegerFunctions& functions = operands_.kernels->functions;
  const IntegerColumns columns = operands_.columns.from(block.first_column);
  ColumnTerms terms;
  functions.column_terms(columns, block.columns, zero_point_, terms);
  block.starts = terms.starts.data();
  block.scales = columns.scales != nullptr ? terms.scales.data() : nullptr;
  alignas(buffer_alignment) std::array<int32_t, max_integer_block_rows * block_columns> row_starts;
  const auto first_from = [&](int64_t column) {
    const int64_t word = divide_up(column, panel_width) * block.panel_stride;
    return std::ranges::partition_point(saturating_vectors_, [&](int64_t vector) { return vector < word; });
  };
  const std::span vectors(first_from(block.first_column), first_from(block.first_column + block.columns));
  if (!outliers_.empty() || !vectors.empty() || columns.zero_points != nullptr) {
    functions.correct_starts(block, outliers_, row_sums_.data(), columns.zero_points, row_starts.data());
    functions.restore_saturated(block, vectors, row_starts.data());
    block.starts = row_starts.data();
    block.start_stride = block_columns;
  }
  kernel_->compute(block);
}

}  // namespace treadle::cpu
