// Looks through the scaling, transposing and regrouping with which exporters prepare an operand of attention.
#pragma once

#include "ops/transformer/dot_product_attention.h"

namespace treadle {

struct AttentionOperand {
  Value* value = nullptr;
  HeadLayout layout;
  // The product of the constant factors that were skipped.
  double factor = 1;
};

// A role decides what may be skipped. An operand that must stay `unchanged` keeps its factors and its repeated heads.
enum class AttentionRole : uint8_t { query, key, transposed_key, value, unchanged };

// The earliest form of `operand`, an input of one of the two products, that DotProductAttention can read. It has rank
// 4, or rank 3 for a single head.
AttentionOperand trace_attention_operand(Builder& graph, Value* operand, AttentionRole role);

// The [batch, heads, length, size] of which `joined` is the view [batch * heads, length, size], or null.
Value* before_joining(const Value* joined, Dim batch, Dim heads);

}  // namespace treadle
