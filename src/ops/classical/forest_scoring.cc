#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/classical/forest.h"
#include "ops/collection/key_list.h"

namespace treadle {

// NaN stands for "no leaf yet": `fmin` and `fmax` ignore it.
double ForestScoring::initial_score() const {
  const bool is_extreme = aggregation == Aggregation::min || aggregation == Aggregation::max;
  return is_extreme ? std::numeric_limits<double>::quiet_NaN() : 0;
}

void ForestScoring::add_leaf(uint32_t leaf, double* scores) const {
  for (uint32_t index = leaf_starts[leaf]; index < leaf_starts[leaf + 1]; ++index) {
    const auto [column, weight] = weights[index];
    switch (aggregation) {
      case Aggregation::min: scores[column] = std::fmin(scores[column], weight); break;
      case Aggregation::max: scores[column] = std::fmax(scores[column], weight); break;
      default: scores[column] += weight; break;
    }
  }
}

void ForestScoring::finish(std::span<double> scores, int64_t first_sample, const Operands& operands) const {
  const TensorView label_list = labels;
  const TensorView label_output = operands.output(0);
  const TensorView score_output = operands.output(labels ? 1 : 0);
  const bool may_be_unset = std::isnan(initial_score());
  for (int64_t sample = first_sample; !scores.empty(); ++sample, scores = scores.subspan(columns)) {
    const std::span<double> row = scores.first(columns);
    for (int64_t column = 0; column < columns; ++column) {
      if (may_be_unset && std::isnan(row[column])) row[column] = 0;
      if (aggregation == Aggregation::average) row[column] /= static_cast<double>(std::max<int64_t>(tree_count, 1));
      if (!base_values.empty()) row[column] += base_values[column];
    }
    // Rounding first makes an even vote a tie, although its weights are not exact.
    if (binary_total) row[0] = *binary_total - static_cast<float>(row[1]);
    if (labels) copy_element(label_list, best_class(row), label_output, sample);
    write_scores(row, transform, score_output, sample);
  }
}

}  // namespace treadle
