// The reductions of integers and doubles, and those of float32 that are computed in doubles.
#pragma once

#include <span>
#include <string_view>

#include "engines/cpu/instruction_set.h"
#include "engines/cpu/reduce/reduction_nest.h"

namespace treadle::cpu {

// The most neighbouring results that are computed in one call.
inline constexpr int64_t reduction_strip = 256;

// A reduction of one element or more, for a strip of results.
struct PlainReduction {
  const void* input;
  const TensorView& output;
  // The reduced axes, outermost first.
  std::span<const ReductionAxis> axes;
  int64_t count;
  int64_t first_input;
  int64_t first_output;
  int64_t strip;
  // Between the first inputs of neighbouring results. It is zero if the innermost axis is kept.
  int64_t row_stride;
};

struct PlainReductionEntry {
  std::string_view op;
  DType dtype;
  void (*reduce)(const PlainReduction&);
};

std::span<const PlainReductionEntry> plain_reductions(InstructionSet set);

// That entry must exist.
const PlainReductionEntry& find_plain_reduction(InstructionSet set, std::string_view op, DType dtype);

}  // namespace treadle::cpu
