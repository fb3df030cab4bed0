// The graphs of the conformance suite.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "treadle/extend/builder.h"
#include "treadle/value_info.h"

namespace treadle::testing {

// Filled with seeded random numbers between `low` and `high`.
struct CaseInput {
  // The free dimensions are named "m" and "n".
  std::vector<Dimension> shape;
  // `undefined` stands for the suite's floating-point type.
  DType dtype = DType::undefined;
  double low = -1;
  double high = 1;
  bool is_constant = false;
};

struct ConformanceCase {
  std::string name;
  std::vector<CaseInput> inputs;
  std::function<Values(Builder&, const Values&)> build;
};

std::vector<ConformanceCase> conformance_cases();

}  // namespace treadle::testing
