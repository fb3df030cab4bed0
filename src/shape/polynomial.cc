// Sums, products and quotients of dimensions, in one canonical form so that equal polynomials are the same `Dim`.
#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "shape/expression.h"

namespace treadle {
namespace {

using Terms = std::vector<Term>;

// Past these sizes a sum or product is kept unexpanded, which proves less but stays small.
constexpr size_t most_terms = 64;
constexpr size_t highest_degree = 16;

bool has_smaller_id(const Expression* a, const Expression* b) { return a->id < b->id; }

// A monomial order: multiplying both sides by the same factors keeps it, as long division needs.
bool comes_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
  return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                                      has_smaller_id);
}

Term as_one_term(Dim dim) { return dim.is_constant() ? Term{dim.value()} : Term{1, {dim.expression()}}; }

Terms terms_of(Dim dim) {
  if (dim == 0) return {};
  if (!dim.is_constant() && dim.expression()->kind == Expression::Kind::sum) return dim.expression()->terms;
  return {as_one_term(dim)};
}

void normalize(Terms& terms) {
  std::sort(terms.begin(), terms.end(), comes_before);
  size_t kept = 0;
  for (const Term& term : terms) {
    if (kept > 0 && terms[kept - 1].factors == term.factors) {
      terms[kept - 1].coefficient = saturating_add(terms[kept - 1].coefficient, term.coefficient);
    } else {
      terms[kept++] = term;
    }
  }
  terms.resize(kept);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
}

Dim sum_of(Terms terms) {
  normalize(terms);
  if (terms.empty()) return 0;
  const Term& last = terms.back();
  if (last.factors.empty()) return last.coefficient;
  if (terms.size() == 1 && last.coefficient == 1 && last.factors.size() == 1) return Dim::of(*last.factors[0]);
  DimTable& table = *last.factors[0]->table;
  return table.intern({.kind = Expression::Kind::sum, .terms = std::move(terms)});
}

Term multiply_terms(const Term& a, const Term& b) {
  Term result{saturating_multiply(a.coefficient, b.coefficient), a.factors};
  result.factors.append(b.factors);
  std::sort(result.factors.begin(), result.factors.end(), has_smaller_id);
  return result;
}

std::optional<Term> divide_terms(Term a, const Term& b) {
  const int64_t quotient = floor_divide(a.coefficient, b.coefficient);
  if (saturating_multiply(quotient, b.coefficient) != a.coefficient) return std::nullopt;
  a.coefficient = quotient;
  for (const Expression* factor : b.factors) {
    const auto* match = std::find(a.factors.begin(), a.factors.end(), factor);
    if (match == a.factors.end()) return std::nullopt;
    a.factors.erase(match);
  }
  return a;
}

// Long division; nothing if it leaves a remainder. `b` is not the constant 0.
std::optional<Terms> divide_exactly(Dim a, Dim b) {
  Terms rest = terms_of(a);
  const Terms divisor = terms_of(b);
  Terms quotient;
  while (!rest.empty()) {
    const std::optional<Term> step = divide_terms(rest.back(), divisor.back());
    if (!step || quotient.size() == most_terms) return std::nullopt;
    quotient.push_back(*step);
    for (const Term& term : divisor) rest.push_back(multiply_terms(multiply_terms(*step, term), {-1}));
    normalize(rest);
  }
  return quotient;
}

Dim quotient_atom(Dim a, Dim b) {
  DimTable& table = *(a.is_constant() ? b : a).expression()->table;
  return table.intern({.kind = Expression::Kind::floor_div, .operands = {a, b}});
}

// Takes whole multiples out of the quotient and cancels common factors, so that strided windows give equal results.
Dim divide_by_positive(Dim a, int64_t divisor) {
  Terms whole;
  Terms rest;
  int64_t offset = 0;
  int64_t common = divisor;
  for (const Term& term : terms_of(a)) {
    const int64_t remainder = term.coefficient % divisor;
    if (term.factors.empty() || remainder == 0) {
      whole.push_back({floor_divide(term.coefficient, divisor), term.factors});
      if (term.factors.empty()) offset = remainder < 0 ? remainder + divisor : remainder;
    } else {
      rest.push_back(term);
      common = std::gcd(common, remainder);
    }
  }
  if (rest.empty()) return sum_of(std::move(whole));
  for (Term& term : rest) term.coefficient /= common;
  offset /= common;
  divisor /= common;
  const Dim inner = sum_of(std::move(rest));
  if (const Expression* nested = inner.expression(); nested != nullptr && nested->kind == Expression::Kind::floor_div) {
    const Dim first = nested->operands[1];
    if (first.is_constant() && first.value() > 0 && saturating_multiply(first.value(), divisor) < Interval::highest) {
      return sum_of(std::move(whole)) + floor_div(nested->operands[0] + first * offset, first * divisor);
    }
  }
  const Dim dividend = inner + offset;
  return sum_of(std::move(whole)) +
         (dividend.is_constant() ? floor_divide(dividend.value(), divisor) : quotient_atom(dividend, divisor));
}

}  // namespace

Dim operator+(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return saturating_add(a.value(), b.value());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Terms terms = terms_of(a);
  for (Term& term : terms_of(b)) terms.push_back(std::move(term));
  normalize(terms);
  return sum_of(terms.size() <= most_terms ? std::move(terms) : Terms{as_one_term(a), as_one_term(b)});
}

Dim operator-(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return saturating_subtract(a.value(), b.value());
  return a == b ? 0 : a + -b;
}

Dim operator-(Dim a) { return a * -1; }

Dim operator*(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return saturating_multiply(a.value(), b.value());
  if (a == 0 || b == 0) return 0;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  const Terms left = terms_of(a);
  const Terms right = terms_of(b);
  if (left.size() * right.size() > most_terms ||
      left.back().factors.size() + right.back().factors.size() > highest_degree) {
    return sum_of({multiply_terms(as_one_term(a), as_one_term(b))});
  }
  Terms terms;
  for (const Term& x : left) {
    for (const Term& y : right) terms.push_back(multiply_terms(x, y));
  }
  return sum_of(std::move(terms));
}

Dim floor_div(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return floor_divide(a.value(), b.value());
  if (b == 0) return 0;
  if (b.is_constant() && b.value() > 0) return divide_by_positive(a, b.value());
  if (std::optional<Terms> quotient = divide_exactly(a, b)) return sum_of(std::move(*quotient));
  return quotient_atom(a, b);
}

Dim ceil_div(Dim a, Dim b) {
  if (!a.is_constant() && b.is_constant() && b.value() > 0 && b.value() < Interval::highest / 2) {
    return floor_div(a + (b - 1), b);
  }
  return -floor_div(-a, b);
}

Dim floor_mod(Dim a, Dim b) {
  if (!a.is_constant() || !b.is_constant()) return a - b * floor_div(a, b);
  if (b == 0 || b == -1) return 0;
  const int64_t remainder = a.value() % b.value();
  return remainder != 0 && (remainder < 0) != (b.value() < 0) ? remainder + b.value() : remainder;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim dim : dims) result = result * dim;
  return result;
}

bool surely_multiple(Dim a, Dim b) {
  if (a == 0 || b == 0) return a == 0;
  if (a.is_constant() && b.is_constant()) return floor_mod(a, b) == 0;
  return a == b || divide_exactly(a, b).has_value();
}

}  // namespace treadle
