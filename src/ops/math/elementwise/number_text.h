// Casts between numbers and strings.
#pragma once

#include "treadle/extend/kernel.h"

namespace treadle {

// Floats get the fewest digits that read back as the same number, or "NaN", "INF" and "-INF".
void print_numbers(const TensorView& numbers, const TensorView& texts, Launch& launch);
// Throws `KernelError` for a string that is no number.
void parse_numbers(const TensorView& texts, const TensorView& numbers, bool saturate);

}  // namespace treadle
