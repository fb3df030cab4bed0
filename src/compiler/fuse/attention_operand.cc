#include "compiler/fuse/attention_operand.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "treadle/extend/pattern.h"

namespace treadle {
namespace {

// The operand is `factor` times `value` with its axes in this order.
struct Trace {
  Value* value;
  Integers order;
  double factor = 1;
};

// The input of a node that changes only the shape, if it has this rank.
Value* viewed_value(const Value* value, int64_t rank) {
  const Node* view = value != nullptr ? value->producer() : nullptr;
  if (view == nullptr || !view->definition().is_view) return nullptr;
  return view->input(0)->type.rank() == rank ? view->input(0) : nullptr;
}

void swap_last_axes(Integers& order) {
  const auto rank = static_cast<int64_t>(order.size());
  for (int64_t& axis : order) {
    if (axis >= rank - 2) axis = 2 * rank - 3 - axis;
  }
}

bool skip_factor(Trace& trace) {
  const Node* node = trace.value->producer();
  if (node == nullptr || (node->op() != "Mul" && node->op() != "Div")) return false;
  const size_t side = node->op() == "Mul" && node->input(0)->is_constant() ? 0 : 1;
  const std::optional<double> number = scalar_of(node->input(side));
  Value* other = node->input(1 - side);
  if (!number || !std::isnormal(*number) || other->type.rank() != trace.value->type.rank()) return false;
  trace.factor *= node->op() == "Mul" ? *number : 1 / *number;
  trace.value = other;
  return true;
}

bool skip_transpose(Trace& trace) {
  const Node* node = trace.value->produced_by("Transpose");
  if (node == nullptr) return false;
  const Integers& permutation = node->attributes.integers("perm");
  const auto rank = static_cast<int64_t>(trace.order.size());
  for (int64_t& axis : trace.order) axis = permutation.empty() ? rank - 1 - axis : (permutation[axis] + rank) % rank;
  trace.value = node->input(0);
  return true;
}

// A swap of the last two axes, made while the first two are joined.
bool skip_flattened_transpose(Trace& trace) {
  const Value* swapped = trace.order.size() == 4 ? viewed_value(trace.value, 3) : nullptr;
  const Node* node = swapped != nullptr ? swapped->produced_by("Transpose") : nullptr;
  if (node == nullptr || node->attributes.integers("perm") != Integers{0, 2, 1}) return false;
  Value* source = viewed_value(node->input(0), 4);
  if (source == nullptr) return false;
  const Dims& shape = source->type.shape;
  if (trace.value->type.shape != Dims{shape[0], shape[1], shape[3], shape[2]}) return false;
  if (swapped->type.dim(1) != shape[3] || swapped->type.dim(2) != shape[2]) return false;
  swap_last_axes(trace.order);
  trace.value = source;
  return true;
}

// Each head repeated for a group of queries, by way of [batch, heads, group, length, size].
bool skip_repeated_heads(Trace& trace) {
  const Value* repeated = trace.order == Integers{0, 1, 2, 3} ? viewed_value(trace.value, 5) : nullptr;
  const Node* node = repeated != nullptr ? repeated->produced_by("Expand") : nullptr;
  Value* source = node != nullptr ? viewed_value(node->input(0), 4) : nullptr;
  if (source == nullptr || node->input(0)->type.rank() != 5) return false;
  const Dims& shape = source->type.shape;
  const Dim group = repeated->type.dim(2);
  if (node->input(0)->type.shape != Dims{shape[0], shape[1], 1, shape[2], shape[3]}) return false;
  if (repeated->type.shape != Dims{shape[0], shape[1], group, shape[2], shape[3]}) return false;
  if (trace.value->type.shape != Dims{shape[0], shape[1] * group, shape[2], shape[3]}) return false;
  trace.value = source;
  return true;
}

// Reads a part of a Split along the last axis where it lies.
void skip_split(AttentionOperand& operand) {
  const Node* split = operand.value->produced_by("Split");
  if (split == nullptr || (split->attributes.integer("axis") != 2 && split->attributes.integer("axis") != -1)) return;
  Dim begin = 0;
  for (size_t part = 0; split->output(part) != operand.value; ++part) begin = begin + split->output(part)->type.dim(2);
  const Dim end = begin + operand.value->type.dim(2);
  if (split->input(0)->type.rank() != 3 || !begin.is_constant() || !end.is_constant()) return;
  operand.value = split->input(0);
  operand.layout.begin = begin.value();
  operand.layout.end = end.value();
}

bool is_positive_constant(Dim dim) { return dim.is_constant() && dim.value() > 0; }

// [batch, length, heads, size] as [batch, length, heads * size].
Value* flatten_heads(Builder& graph, Value* value) {
  const Dims& shape = value->type.shape;
  const Dim width = shape[2] * shape[3];
  Value* source = viewed_value(value, 3);
  if (source != nullptr && source->type.shape == Dims{shape[0], shape[1], width}) return source;
  return graph.add("Reshape", {value, graph.integers({0, 0, width.value()})});
}

}  // namespace

Value* before_joining(const Value* joined, Dim batch, Dim heads) {
  Value* source = joined->type.rank() == 3 ? viewed_value(joined, 4) : nullptr;
  const bool fits =
      source != nullptr && source->type.shape == Dims{batch, heads, joined->type.dim(1), joined->type.dim(2)};
  return fits ? source : nullptr;
}

AttentionOperand trace_attention_operand(Builder& graph, Value* operand, AttentionRole role) {
  Trace trace{operand, Integers(operand->type.rank())};
  std::iota(trace.order.begin(), trace.order.end(), 0);
  if (role == AttentionRole::transposed_key) swap_last_axes(trace.order);
  const bool may_scale = role != AttentionRole::value && role != AttentionRole::unchanged;
  const bool may_share = role != AttentionRole::query && role != AttentionRole::unchanged;
  const auto step = [&](Trace& next) {
    return (may_scale && skip_factor(next)) || skip_transpose(next) || skip_flattened_transpose(next) ||
           (may_share && skip_repeated_heads(next));
  };
  for (Trace next = trace; step(next) && next.value->type.has_rank;) trace = next;

  AttentionOperand result{.value = trace.value, .layout = {}, .factor = trace.factor};
  const Dims& shape = trace.value->type.shape;
  if (trace.order == Integers{0, 2, 1, 3} && is_positive_constant(shape[2]) && is_positive_constant(shape[3])) {
    result.layout.heads = shape[2].value();
    Trace packed{flatten_heads(graph, trace.value), {}, trace.factor};
    if (may_scale) skip_factor(packed);
    result.value = packed.value;
    result.factor = packed.factor;
  } else if (!std::ranges::is_sorted(trace.order)) {
    result.value = graph.add("Transpose", {trace.value}, {{"perm", trace.order}});
  }
  if (trace.order.size() == 3) result.layout.heads = 1;
  if (result.layout.is_packed()) skip_split(result);
  return result;
}

}  // namespace treadle
