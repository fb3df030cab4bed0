// The values and ranges of expressions.
#include <algorithm>
#include <unordered_map>

#include "base/arithmetic.h"
#include "shape/expression.h"

namespace treadle {
namespace {

__extension__ using Wide = __int128;

bool is_limitless(int64_t end) { return end == Interval::lowest || end == Interval::highest; }

// An end without a limit stays so, whatever is added to it.
Interval add_ranges(Interval a, Interval b) {
  return {a.min == Interval::lowest || b.min == Interval::lowest ? Interval::lowest : saturating_add(a.min, b.min),
          a.max == Interval::highest || b.max == Interval::highest ? Interval::highest : saturating_add(a.max, b.max)};
}

template <class Combine>
Interval range_of_corners(Interval a, Interval b, const Combine& combine) {
  const auto [low, high] =
      std::minmax({combine(a.min, b.min), combine(a.min, b.max), combine(a.max, b.min), combine(a.max, b.max)});
  return {low, high};
}

Interval multiply_ranges(Interval a, Interval b) {
  return range_of_corners(a, b, [](int64_t x, int64_t y) {
    const bool stays_limitless = (is_limitless(x) && y != 0) || (is_limitless(y) && x != 0);
    return stays_limitless ? saturated((x < 0) != (y < 0)) : saturating_multiply(x, y);
  });
}

Interval hull(Interval a, Interval b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

Interval divide_ranges(Interval a, Interval b) {
  const auto by = [&](Interval divisor) {
    return range_of_corners(a, divisor, [](int64_t x, int64_t y) {
      return is_limitless(x) ? saturated((x < 0) != (y < 0)) : floor_divide(x, y);
    });
  };
  if (!b.contains(0)) return by(b);
  Interval range{0, 0};
  if (b.max > 0) range = hull(range, by({1, b.max}));
  if (b.min < 0) range = hull(range, by({b.min, -1}));
  return range;
}

// Both ends of a late expression, in terms of early ones.
struct EarlyBounds {
  Dim lower;
  Dim upper;
};

class EarlyBounder {
 public:
  EarlyBounds of(Dim dim) {
    if (dim.is_constant() || !dim.expression()->is_late) return {dim, dim};
    if (!known_.contains(dim.expression())) {
      for (const Expression* expression : expressions_in({&dim, 1}, /*late_only=*/true)) {
        if (!known_.contains(expression)) known_.emplace(expression, derive(*expression));
      }
    }
    return known_.at(dim.expression());
  }

 private:
  // Bounds refer to other symbols' bounds; past this depth the constant range serves.
  static constexpr int deepest = 64;

  EarlyBounds derive(const Expression& expression) {
    const EarlyBounds constant{expression.range.min, expression.range.max};
    if (is_limitless(expression.range.min) || is_limitless(expression.range.max) || depth_ == deepest) return constant;
    ++depth_;
    const std::optional<EarlyBounds> bounds = derive_from_parts(expression);
    --depth_;
    return bounds ? EarlyBounds{max(bounds->lower, constant.lower), min(bounds->upper, constant.upper)} : constant;
  }

  std::optional<EarlyBounds> derive_from_parts(const Expression& expression) {
    using Kind = Expression::Kind;
    if (expression.kind == Kind::symbol) {
      if (!expression.symbol->at_most) return std::nullopt;
      return EarlyBounds{expression.range.min, of(*expression.symbol->at_most).upper};
    }
    if (expression.kind == Kind::sum) return derive_sum(expression);
    EarlyBounds bounds = of(expression.operands[0]);
    if (expression.kind == Kind::floor_div) {
      const Dim divisor = expression.operands[1];
      if (!divisor.is_constant() || divisor.value() <= 0) return std::nullopt;
      return EarlyBounds{floor_div(bounds.lower, divisor), floor_div(bounds.upper, divisor)};
    }
    for (const Dim operand : expression.operands) {
      const EarlyBounds next = of(operand);
      bounds.lower = expression.kind == Kind::max ? max(bounds.lower, next.lower) : min(bounds.lower, next.lower);
      bounds.upper = expression.kind == Kind::min ? min(bounds.upper, next.upper) : max(bounds.upper, next.upper);
    }
    return bounds;
  }

  std::optional<EarlyBounds> derive_sum(const Expression& sum) {
    EarlyBounds total;
    for (const Term& term : sum.terms) {
      EarlyBounds part{term.coefficient, term.coefficient};
      for (const Expression* factor : term.factors) {
        if (factor->range.min < 0 || is_limitless(factor->range.max)) return std::nullopt;
        const EarlyBounds next = of(Dim::of(*factor));
        part = {part.lower * next.lower, part.upper * next.upper};
      }
      if (term.coefficient < 0) std::swap(part.lower, part.upper);
      total = {total.lower + part.lower, total.upper + part.upper};
    }
    return total;
  }

  std::unordered_map<const Expression*, EarlyBounds> known_;
  int depth_ = 0;
};

}  // namespace

Interval Dim::range() const { return is_constant() ? Interval{value_, value_} : expression_->range; }

Interval range_of(const Expression& expression) {
  using Kind = Expression::Kind;
  if (expression.kind == Kind::symbol) return expression.range;
  if (expression.kind == Kind::sum) {
    Interval total{0, 0};
    for (const Term& term : expression.terms) {
      Interval part{term.coefficient, term.coefficient};
      for (const Expression* factor : term.factors) part = multiply_ranges(part, factor->range);
      total = add_ranges(total, part);
    }
    return total;
  }
  const Interval a = expression.operands[0].range();
  const Interval b = expression.operands[1].range();
  if (expression.kind == Kind::floor_div) return divide_ranges(a, b);
  if (expression.kind == Kind::min) return {std::min(a.min, b.min), std::min(a.max, b.max)};
  if (expression.kind == Kind::max) return {std::max(a.min, b.min), std::max(a.max, b.max)};
  Interval any = a;
  for (const Dim operand : expression.operands) any = hull(any, operand.range());
  return any;
}

int64_t evaluate(const Expression& expression, std::span<const int64_t> values) {
  using Kind = Expression::Kind;
  const auto operand = [&](size_t index) { return value_of(expression.operands[index], values); };
  switch (expression.kind) {
    case Kind::symbol: return values[expression.id];
    case Kind::floor_div: return floor_divide(operand(0), operand(1));
    case Kind::min: return std::min(operand(0), operand(1));
    case Kind::max: return std::max(operand(0), operand(1));
    case Kind::broadcast:
      for (size_t index = 0; index < expression.operands.size(); ++index) {
        if (operand(index) != 1) return operand(index);
      }
      return 1;
    case Kind::sum: break;
  }
  Wide total = 0;
  for (const Term& term : expression.terms) {
    int64_t part = term.coefficient;
    for (const Expression* factor : term.factors) part = saturating_multiply(part, values[factor->id]);
    total += part;
  }
  return static_cast<int64_t>(std::clamp<Wide>(total, Interval::lowest, Interval::highest));
}

Dim early_upper_bound(Dim dim) { return EarlyBounder().of(dim).upper; }

}  // namespace treadle
