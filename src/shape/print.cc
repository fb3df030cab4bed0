// Dimensions as text.
#include <array>
#include <string_view>

#include "shape/expression.h"

namespace treadle {
namespace {

// Shared parts can make the text exponentially longer than the expression.
constexpr size_t longest_text = 300;

void append_dim(std::string& text, Dim dim);

void append_term(std::string& text, const Term& term, bool is_first) {
  std::string number = std::to_string(term.coefficient);
  if (term.coefficient < 0) number.erase(0, 1);
  text += term.coefficient < 0 ? (is_first ? "-" : " - ") : (is_first ? "" : " + ");
  bool needs_star = number != "1" || term.factors.empty();
  if (needs_star) text += number;
  for (const Expression* factor : term.factors) {
    const bool is_sum = factor->kind == Expression::Kind::sum;
    text.append(needs_star ? "*" : "").append(is_sum ? "(" : "");
    append_dim(text, Dim::of(*factor));
    text += is_sum ? ")" : "";
    needs_star = true;
  }
}

void append_dim(std::string& text, Dim dim) {
  if (text.size() > longest_text) {
    text += "...";
  } else if (dim.is_constant()) {
    text += std::to_string(dim.value());
  } else if (const Expression& expression = *dim.expression(); expression.kind == Expression::Kind::symbol) {
    text += expression.symbol->name;
  } else if (expression.kind == Expression::Kind::sum) {
    for (auto term = expression.terms.rbegin(); term != expression.terms.rend(); ++term) {
      append_term(text, *term, term == expression.terms.rbegin());
    }
  } else {
    text += function_name(expression.kind);
    for (size_t index = 0; index < expression.operands.size(); ++index) {
      text += index == 0 ? "(" : ", ";
      append_dim(text, expression.operands[index]);
    }
    text += ')';
  }
}

}  // namespace

std::string_view function_name(Expression::Kind kind) {
  constexpr std::array<std::string_view, 6> names = {"", "", "floor_div", "min", "max", "broadcast"};
  return names[static_cast<size_t>(kind)];
}

std::string to_string(Dim dim) {
  std::string text;
  append_dim(text, dim);
  return text;
}

std::string to_string(std::span<const Dim> dims) {
  std::string text = "[";
  for (const Dim dim : dims) text.append(text.size() > 1 ? ", " : "").append(to_string(dim));
  return text + "]";
}

}  // namespace treadle
