// Moving between [batch, length, heads * size] and a form with an axis for the heads.
#pragma once

#include "ops/definition.h"

namespace treadle {

// [batch, length, heads * size] to [batch, length, heads, size].
Value* unflatten_heads(Builder& graph, Value* packed, int64_t heads);
// [batch, length, heads * size] to [batch, heads, length, size], and back.
Value* split_heads(Builder& graph, Value* packed, int64_t heads);
Value* merge_heads(Builder& graph, Value* split);

// The shape as [batch, heads, length, size]. With `heads` 0 it must have that form already; otherwise it must be
// [batch, length, heads * size].
Dims shape_by_heads(Inference& op, std::string_view name, const Dims& shape, int64_t heads);

}  // namespace treadle
