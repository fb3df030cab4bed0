// Comparing dimensions, and the operations that choose among them.
#include <algorithm>

#include "shape/expression.h"

namespace treadle {
namespace {

using Kind = Expression::Kind;

// A larger set of broadcast sizes nests, which proves less but stays small.
constexpr size_t most_broadcast_operands = 16;

bool has_kind(Dim dim, Kind kind) { return !dim.is_constant() && dim.expression()->kind == kind; }

// Expressions by id, then the constant.
bool sorts_before(Dim a, Dim b) {
  return !a.is_constant() && (b.is_constant() || a.expression()->id < b.expression()->id);
}

Dim choice_atom(Kind kind, InlineVector<Dim, 2> operands) {
  std::sort(operands.begin(), operands.end(), sorts_before);
  operands.resize(std::unique(operands.begin(), operands.end()) - operands.begin());
  DimTable& table = *operands[0].expression()->table;
  return table.intern({.kind = kind, .operands = std::move(operands)});
}

// Whether `capped` is `whole` cut to a limit of 2 or more, as a slice of position embeddings is. Then one is 1 only if
// the other is, so a broadcast of the two needs them equal.
bool is_capped(Dim capped, Dim whole) {
  if (!has_kind(capped, Kind::min)) return false;
  const auto& parts = capped.expression()->operands;
  return parts[0] == whole && parts.back().range().min >= 2;
}

// `effort` limits how deep the proof looks into the two.
bool prove_at_most(Dim a, Dim b, int effort) {
  if (a == b || (a.range().max <= b.range().min && a.range().max != Interval::highest)) return true;
  if (b == Interval::highest || a == Interval::lowest) return true;
  if (a.range().min > b.range().max) return false;
  if (!a.is_constant() && !b.is_constant() && (b - a).range().min >= 0) return true;
  if (effort == 0) return false;
  const auto is_below_b = [&](Dim part) { return prove_at_most(part, b, effort - 1); };
  const auto is_above_a = [&](Dim part) { return prove_at_most(a, part, effort - 1); };
  if (const Expression* left = a.expression()) {
    const auto& parts = left->operands;
    if (left->kind == Kind::symbol && left->symbol->at_most && is_below_b(*left->symbol->at_most)) return true;
    if (left->kind == Kind::min && std::any_of(parts.begin(), parts.end(), is_below_b)) return true;
    if ((left->kind == Kind::max || left->kind == Kind::broadcast) &&
        std::all_of(parts.begin(), parts.end(), is_below_b)) {
      return true;
    }
    if (left->kind == Kind::floor_div && parts[0].range().min >= 0 && parts[1].range().min >= 0 &&
        is_below_b(parts[0])) {
      return true;
    }
  }
  if (b.is_constant()) return false;
  const auto& parts = b.expression()->operands;
  if (has_kind(b, Kind::max)) return std::any_of(parts.begin(), parts.end(), is_above_a);
  return (has_kind(b, Kind::min) || has_kind(b, Kind::broadcast)) &&
         std::all_of(parts.begin(), parts.end(), is_above_a);
}

}  // namespace

bool surely_at_most(Dim a, Dim b) {
  return a.is_constant() && b.is_constant() ? a.value() <= b.value() : prove_at_most(a, b, 3);
}

bool surely_differ(Dim a, Dim b) {
  if (a.range().max < b.range().min || b.range().max < a.range().min) return true;
  return !a.is_constant() && !b.is_constant() && !(a - b).range().contains(0);
}

Dim min(Dim a, Dim b) {
  if (surely_at_most(a, b)) return a;
  return surely_at_most(b, a) ? b : choice_atom(Kind::min, {a, b});
}

Dim max(Dim a, Dim b) {
  if (surely_at_most(a, b)) return b;
  return surely_at_most(b, a) ? a : choice_atom(Kind::max, {a, b});
}

Dim broadcast(Dim a, Dim b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (!a.range().contains(1)) return a;
  if (!b.range().contains(1)) return b;
  // As a set of operands, so that broadcasting with the same size again changes nothing.
  InlineVector<Dim, 2> operands;
  for (const Dim& dim : {a, b}) {
    operands.append(has_kind(dim, Kind::broadcast) ? std::span<const Dim>(dim.expression()->operands)
                                                   : std::span(&dim, 1));
  }
  if (operands.size() > most_broadcast_operands) return choice_atom(Kind::broadcast, {a, b});
  InlineVector<Dim, 2> needed;
  for (const Dim dim : operands) {
    const auto implies = [&](Dim other) { return is_capped(dim, other); };
    if (std::none_of(operands.begin(), operands.end(), implies)) needed.push_back(dim);
  }
  const bool is_single = std::all_of(needed.begin(), needed.end(), [&](Dim dim) { return dim == needed[0]; });
  return is_single ? needed[0] : choice_atom(Kind::broadcast, std::move(needed));
}

Dim is_less(Dim a, Dim b) {
  if (surely_at_most(b, a)) return 0;
  return a.range().max < b.range().min ? 1 : min(max(b - a, 0), 1);
}

Dim is_equal(Dim a, Dim b) {
  if (a == b) return 1;
  return surely_differ(a, b) ? 0 : 1 - min(max(a - b, b - a), 1);
}

Dim select(Dim condition, Dim if_one, Dim if_zero) {
  if (condition.is_constant()) return condition == 0 ? if_zero : if_one;
  return if_one == if_zero ? if_one : condition * if_one + (1 - condition) * if_zero;
}

}  // namespace treadle
