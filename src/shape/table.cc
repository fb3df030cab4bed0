#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "shape/expression.h"

namespace treadle {
namespace {

constexpr int deepest_expression = 4096;
constexpr size_t most_expression_parts = size_t{1} << 21;

uint64_t hash_of(const Expression& expression) {
  auto hash = static_cast<uint64_t>(expression.kind);
  const auto mix = [&](uint64_t word) { hash = (hash ^ word) * 0x9E3779B97F4A7C15 + (hash >> 29); };
  for (const Term& term : expression.terms) mix(term.coefficient);
  for (const Dim operand : expression.operands) mix(operand.value());
  expression.for_each_part([&](const Expression& part) { mix(part.id); });
  return hash;
}

}  // namespace

Expression& DimTable::add(Expression expression) {
  parts_ += 1 + expression.terms.size() + expression.operands.size();
  if (parts_ > most_expression_parts)
    fail<LimitError>("the formulas of the model's shapes have more than {} parts", most_expression_parts);
  if (expression.depth > deepest_expression)
    fail<LimitError>("the formula of a size nests more than {} deep", deepest_expression);
  expression.table = this;
  expression.id = static_cast<uint32_t>(expressions_.size());
  return expressions_.emplace_back(std::move(expression));
}

Dim DimTable::new_symbol(Symbol symbol, Interval range) {
  if (range.min == range.max) return range.min;
  Expression& expression = add({.symbol = &symbols_.emplace_back(std::move(symbol)), .range = range});
  expression.newest_symbol = expression.id;
  expression.is_late = !expression.symbol->input.has_value();
  return Dim::of(expression);
}

Dim DimTable::intern(Expression expression) {
  const uint64_t hash = hash_of(expression);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    const Expression& known = *entry->second;
    if (known.kind == expression.kind && known.terms == expression.terms && known.operands == expression.operands) {
      return Dim::of(known);
    }
  }
  expression.range = range_of(expression);
  if (expression.range.min == expression.range.max) return expression.range.min;
  expression.for_each_part([&](const Expression& part) {
    expression.newest_symbol = std::max(expression.newest_symbol, part.newest_symbol);
    expression.is_late = expression.is_late || part.is_late;
    expression.depth = std::max<uint16_t>(expression.depth, part.depth + 1);
  });
  const Expression& added = add(std::move(expression));
  by_hash_.emplace(hash, &added);
  return Dim::of(added);
}

std::vector<const Expression*> expressions_in(std::span<const Dim> dims, bool late_only) {
  std::vector<const Expression*> found;
  std::unordered_set<const Expression*> seen;
  const auto note = [&](const Expression& expression) {
    if ((expression.is_late || !late_only) && seen.insert(&expression).second) found.push_back(&expression);
  };
  for (const Dim dim : dims) {
    if (!dim.is_constant()) note(*dim.expression());
  }
  for (size_t next = 0; next < found.size();) found[next++]->for_each_part(note);
  std::sort(found.begin(), found.end(), [](const Expression* a, const Expression* b) { return a->id < b->id; });
  return found;
}

}  // namespace treadle
