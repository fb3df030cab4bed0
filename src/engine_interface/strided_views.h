// Operands that are some columns of a wider tensor, and so need no copy into a Concat or out of a Split.
//
// A row is a tensor's last stored axis, such as the channels of a pixel. A view's pitch is the number of elements from
// one of its rows to the next.
#pragma once

#include <cstdint>
#include <vector>

#include "treadle/extend/kernel.h"

namespace treadle {

// Each list is empty, or has a number for each operand, which is 0 for a dense one.
struct Pitches {
  std::vector<int64_t> inputs;
  std::vector<int64_t> outputs;

  bool empty() const { return inputs.empty() && outputs.empty(); }
  // These give `dense` for an operand that is no view.
  int64_t input(size_t index, int64_t dense = 0) const { return pick(inputs, index, dense); }
  int64_t output(size_t index, int64_t dense = 0) const { return pick(outputs, index, dense); }

 private:
  static int64_t pick(const std::vector<int64_t>& list, size_t index, int64_t dense) {
    return index < list.size() && list[index] != 0 ? list[index] : dense;
  }
};

// The second base of a kernel that can read or write views.
class ViewTaker {
 public:
  virtual ~ViewTaker() = default;

  // It is asked when the model is loaded.
  virtual bool takes(const Node& node, const Pitches& pitches) const = 0;
};

// The second base of a session's `Tiling`.
class PitchSource {
 public:
  virtual ~PitchSource() = default;

  virtual const Pitches& pitches() const = 0;
};

inline const Pitches& pitches_of(const Tiling& tiling) {
  static const Pitches dense;
  const auto* source = dynamic_cast<const PitchSource*>(&tiling);
  return source != nullptr ? source->pitches() : dense;
}

}  // namespace treadle
