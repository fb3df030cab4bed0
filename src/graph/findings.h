// What shape rules leave for a run to do.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "treadle/extend/graph.h"

namespace treadle {

// A condition on dimensions that could not be proven.
struct Check {
  enum class Relation : uint8_t { equal, at_most, one_or_equal };

  // Text, followed by one dimension or a list of them.
  struct Piece {
    std::string text;
    Dims dims = {};
    bool is_list = false;
  };

  Relation relation = Relation::equal;
  Dim left;
  Dim right;
  std::vector<Piece> message = {};

  bool holds(int64_t a, int64_t b) const {
    return relation == Relation::at_most ? a <= b : a == b || (relation == Relation::one_or_equal && a == 1);
  }
  // The message with a run's sizes in it, and where they come from. `values` has those of the symbols, by id. Sets
  // `input` to the first model input that is involved.
  std::string explain(std::span<const int64_t> values, std::string& input) const;
};

struct Findings {
  std::vector<Check> checks;
  // The rule must run again on the actual shapes and values.
  bool needs_run_time_rule = false;
  // Symbols with this id or a larger one, where they stand in the node's outputs, are bound by the node.
  uint32_t first_own_symbol = 0;

  bool owns(Dim dim) const;
};

// Why a subgraph can only fail.
struct Failure {
  std::vector<Origin> origins;
  std::string reason;
};

// As in `node "/encoder/MatMul" (MatMul)`.
std::string describe(const Origin& origin);

}  // namespace treadle
