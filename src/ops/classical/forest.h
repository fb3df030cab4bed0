// The trees of a node, in one checked form for all three tree operators.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ops/classical/scores.h"

namespace treadle {

// The numbers of both enumerations are those of TreeEnsemble.
enum class Comparison : uint8_t { at_most, less, at_least, greater, equal, unequal, member };
enum class Aggregation : uint8_t { average, sum, min, max };

// A branch or a leaf: leaf `i` is `~i`, which is negative.
using TreePlace = int32_t;

struct Branch {
  Comparison comparison = Comparison::at_most;
  bool is_true_for_nan = false;
  int32_t feature = 0;
  double threshold = 0;
  // For `member`: sorted, each once.
  std::vector<double> members = {};
  TreePlace if_true = 0;
  TreePlace if_false = 0;
};

struct LeafWeight {
  int32_t column;
  double weight;
};

// What the leaves add to a sample's scores, and how the totals become the node's outputs.
struct ForestScoring {
  // Leaf `i` has the weights from `leaf_starts[i]` to `leaf_starts[i + 1]`.
  std::vector<uint32_t> leaf_starts = {0};
  std::vector<LeafWeight> weights;
  int64_t columns = 0;
  int64_t tree_count = 0;
  Aggregation aggregation = Aggregation::sum;
  // None, or one for each column.
  std::vector<double> base_values;
  // Where two classes share the score s of the second, that of the first is this minus s.
  std::optional<double> binary_total;
  ScoreTransform transform = ScoreTransform::none;
  // No tensor for a regressor.
  Tensor labels;

  // What each score starts as.
  double initial_score() const;
  void add_leaf(uint32_t leaf, double* scores) const;
  // Writes the outputs of the samples from `first_sample` on, given a row of `scores` for each.
  void finish(std::span<double> scores, int64_t first_sample, const Operands& operands) const;
};

struct Forest {
  // A branch comes after the branches that it leads to, so no walk is endless. Branches may be shared.
  std::vector<Branch> branches;
  std::vector<TreePlace> roots;
  ForestScoring scoring;
};

// Both throw `ModelError` if the node's attributes do not describe trees. A forest is valid as long as its node is.
Forest read_forest(const Node& node);
int64_t forest_columns(const Node& node);

// Features are compared as doubles if that is their type, and as float32 otherwise.
constexpr DType compared_dtype(DType features) { return features == DType::float64 ? features : DType::float32; }

}  // namespace treadle
