// Attention of a few queries of one head, on plain pointers.
#pragma once

#include <cstdint>

#include "engines/cpu/instruction_set.h"

namespace treadle::cpu {

// Two of the widest vectors: queries lie along the lanes, so that a softmax needs no sum across them.
inline constexpr int64_t attention_block_queries = 32;

enum class ZeroRows : uint8_t { none, masked, nan };

// As the attributes of DotProductAttention.
struct AttentionOptions {
  float scale = 1;
  float softcap = 0;
  float mask_fill = 0;
  bool mask_is_boolean = false;
  ZeroRows zero_rows = ZeroRows::none;
  int64_t left_window = -1;
  int64_t right_window = -1;
};

// Strides are in elements.
struct AttentionBlock {
  AttentionOptions options;
  const float* q = nullptr;
  const float* k = nullptr;
  const float* v = nullptr;
  float* output = nullptr;
  int64_t q_stride = 0;
  int64_t k_stride = 0;
  int64_t v_stride = 0;
  int64_t output_stride = 0;
  // May be null. Its stride along the keys is 0 or 1.
  const void* mask = nullptr;
  int64_t mask_query_stride = 0;
  int64_t mask_key_stride = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t size = 0;
  int64_t value_size = 0;
  // Of the first query among the keys.
  int64_t position = 0;
};

// In floats. `Size` is an integer or a `Dim`.
template <class Size>
Size attention_workspace(Size keys, Size size) {
  // Both are rounded up to whole vectors.
  return (keys + size + 32) * attention_block_queries;
}

// The workspace is aligned for vectors.
using AttendFunction = void(const AttentionBlock& block, float* workspace);
AttendFunction* attend_function(InstructionSet set);

}  // namespace treadle::cpu
