// A summary of a tensor's numbers.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "treadle/extend/tensor_view.h"

namespace treadle {

struct Statistics {
  int64_t nans = 0;
  int64_t positive_infinities = 0;
  int64_t negative_infinities = 0;
  // The rest is about the finite elements.
  int64_t finite = 0;
  int64_t zeros = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double sum = 0;

  int64_t infinities() const { return positive_infinities + negative_infinities; }
};

// Counts nothing in a tensor that is not of real numbers.
Statistics statistics_of(const TensorView& tensor);
// As in "min -1, max 3, mean 0.5, 2 zeros, 1 NaN".
std::string statistics_text(const Statistics& statistics);

}  // namespace treadle
