// How exactly a model computes, which decides what `verify` asks of it.
#pragma once

#include "treadle/observer.h"

namespace treadle {

// One experiment is only one sample of how far rounding moves a result.
inline constexpr double rounding_margin = 3;

// Learns it when a run starts.
class Precision : public Observer {
 public:
  // It rounds values, and not only its weights, to integers of a few bits.
  bool quantizes = false;
  // It has values in floats of 16 bits or fewer.
  bool is_narrow = false;

  void started(const RunView& run) override;
  // `VerifyOptions::tolerance` for a model that is given none.
  double default_tolerance() const { return quantizes || is_narrow ? 2e-2 : 1e-4; }
};

// Whether the file lets an engine round this node's first input to bytes, which the reference does not do.
bool may_round_input(const Node& node);
// That input as such an engine may see it: each block of the last axis in 255 steps.
Tensor rounded_input(const Node& node, const Tensor& input);

}  // namespace treadle
