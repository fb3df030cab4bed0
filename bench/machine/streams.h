// Reading memory as fast as one core can.
#pragma once

#include <span>

#include "engines/cpu/instruction_set.h"

namespace treadle::cpu {

// Reads `floats` as this many prefetched streams side by side, and returns a sum of them. Up to 64 floats at the end of
// each stream are left out.
float read_streams(InstructionSet set, std::span<const float> floats, int streams);

}  // namespace treadle::cpu
