// The interned expressions behind `Dim`, and the table in which a model keeps them.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "treadle/extend/dim.h"

namespace treadle {

class DimTable;

// A coefficient times a product of expressions, which are sorted by id. With no factors it is a constant.
struct Term {
  int64_t coefficient = 0;
  InlineVector<const Expression*, 4> factors = {};

  bool operator==(const Term&) const = default;
};

struct Symbol {
  std::string name;
  // For errors, as in `input "ids", axis 1`.
  std::string source;
  // The model input that it is a dimension of. Empty for a late symbol, which is bound in the middle of a run.
  std::optional<std::string> input = {};
  std::optional<Dim> at_most = {};
};

class Expression {
 public:
  enum class Kind : uint8_t { symbol, sum, floor_div, min, max, broadcast };

  Kind kind = Kind::symbol;
  // Of a sum, sorted by degree and then by factors.
  std::vector<Term> terms = {};
  // Of the kinds after `sum`.
  InlineVector<Dim, 2> operands = {};
  const Symbol* symbol = nullptr;

  // The table sets the rest. An expression's parts have smaller ids.
  DimTable* table = nullptr;
  uint32_t id = 0;
  // The largest id among its symbols.
  uint32_t newest_symbol = 0;
  // The longest chain of parts down to a symbol.
  uint16_t depth = 0;
  bool is_late = false;
  Interval range = {};

  // Calls `visit` on each expression that this is directly made of.
  template <class Visit>
  void for_each_part(const Visit& visit) const {
    for (const Term& term : terms) {
      for (const Expression* factor : term.factors) visit(*factor);
    }
    for (const Dim operand : operands) {
      if (!operand.is_constant()) visit(*operand.expression());
    }
  }
};

class DimTable {
 public:
  // A range of one value gives that constant.
  Dim new_symbol(Symbol symbol, Interval range);
  // The one copy of an expression whose kind and parts are set; a constant if its range holds one value. Throws
  // `LimitError` if it is too deep, or the table too large.
  Dim intern(Expression expression);
  size_t size() const { return expressions_.size(); }

 private:
  Expression& add(Expression expression);

  std::deque<Expression> expressions_;
  // The terms and operands of all of them.
  size_t parts_ = 0;
  std::deque<Symbol> symbols_;
  std::unordered_multimap<uint64_t, const Expression*> by_hash_;
};

// Of the kinds that have operands, as in "floor_div". Model files hold these names.
std::string_view function_name(Expression::Kind kind);

// Holds every value of an expression, given the ranges of its parts.
Interval range_of(const Expression& expression);

// The value of an expression that is no symbol, from those of its parts. `values` is indexed by id.
int64_t evaluate(const Expression& expression, std::span<const int64_t> values);
// The value of a dimension that has been evaluated.
inline int64_t value_of(Dim dim, std::span<const int64_t> values) {
  return dim.is_constant() ? dim.value() : values[dim.expression()->id];
}

// All expressions that the dimensions are made of, symbols included, in an order in which they can be evaluated. With
// `late_only`, those known when a run starts are left out.
std::vector<const Expression*> expressions_in(std::span<const Dim> dims, bool late_only = false);

// A limit on `dim` that is known when a run starts; `Interval::highest` if there is none.
Dim early_upper_bound(Dim dim);

}  // namespace treadle
