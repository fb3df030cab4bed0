// A suite that compares any engine with the reference.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/dtype.h"
#include "treadle/registry.h"

namespace treadle::testing {

struct ConformanceOptions {
  // The floating-point type of the cases.
  DType dtype = DType::float32;
  // The largest error allowed, as a share of an output's largest magnitude or of 1, whichever is more.
  double tolerance = 1e-4;
  uint64_t seed = 0;
};

struct ConformanceReport {
  std::vector<std::string> passed;
  // The cases of which the engine took no node.
  std::vector<std::string> refused;
  // Each as "case: what went wrong".
  std::vector<std::string> failures;
};

// Checks the engine's life cycle, then compiles each case once and runs it at several sizes, 0 and 1 among them. The
// cases are single operators, the usual fusions, and control flow.
ConformanceReport check_conformance(const Registry& registry, const std::string& engine,
                                    const ConformanceOptions& options = {});

}  // namespace treadle::testing
