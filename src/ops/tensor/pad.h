// The geometry of Pad.
#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/extend/kernel.h"

namespace treadle {

enum class PadMode : uint8_t { constant, reflect, edge, wrap };

PadMode pad_mode(const Attributes& attributes);

// For each axis of a Pad node's input, how many elements come before it; a negative number crops. Reads the data of the
// inputs `pads` and `axes`.
Shape leading_pads(const Operands& operands);

// The element that a mode other than `constant` shows at `position`, on either side of `size` > 0 elements.
constexpr int64_t padded_position(PadMode mode, int64_t position, int64_t size) {
  if (position >= 0 && position < size) return position;
  if (mode == PadMode::edge || size == 1) return position < 0 ? 0 : size - 1;
  const int64_t period = mode == PadMode::wrap ? size : 2 * (size - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

}  // namespace treadle
