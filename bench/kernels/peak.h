// The most arithmetic that one core can do.
#pragma once

#include "engines/cpu/instruction_set.h"

namespace treadle::cpu {

// Runs independent multiply-adds on registers for about a millisecond, and returns how many float operations they were.
double run_multiply_adds(InstructionSet set);

}  // namespace treadle::cpu
