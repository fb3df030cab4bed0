// The activation functions of recurrent layers.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "treadle/extend/attributes.h"

namespace treadle {

struct GateActivation {
  double (*function)(double x, double alpha, double beta);
  double alpha;
  double beta;

  double operator()(double x) const { return function(x, alpha, beta); }
};

// The functions that a node names, or `defaults`, for one direction after another. A bad list is a `ModelError`.
std::vector<GateActivation> gate_activations(const Attributes& attributes, std::span<const std::string_view> defaults,
                                             int64_t directions);

}  // namespace treadle
