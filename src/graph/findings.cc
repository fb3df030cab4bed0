#include "graph/findings.h"

#include "base/fail.h"
#include "shape/expression.h"

namespace treadle {

bool Findings::owns(Dim dim) const { return !dim.is_constant() && dim.expression()->newest_symbol >= first_own_symbol; }

std::string Check::explain(std::span<const int64_t> values, std::string& input) const {
  std::vector<int64_t> known(values.begin(), values.end());
  const auto actual = [&](Dim dim) {
    for (const Expression* part : expressions_in({&dim, 1})) known[part->id] = evaluate(*part, known);
    return value_of(dim, known);
  };
  std::string text;
  for (const Piece& piece : message) {
    Shape sizes;
    for (const Dim dim : piece.dims) sizes.push_back(actual(dim));
    text += piece.text + (piece.is_list ? to_string(sizes) : sizes.empty() ? "" : std::to_string(sizes[0]));
  }
  for (const Expression* part : expressions_in(Dims{left, right})) {
    if (part->symbol == nullptr) continue;
    text += fmt::format("\n{} comes from {}", known[part->id], part->symbol->source);
    if (input.empty()) input = part->symbol->input.value_or("");
  }
  return text;
}

std::string describe(const Origin& origin) {
  // Quoting escapes what a file may have put into the operator's name, too.
  const std::string op = quote(origin.op);
  const std::string_view bare = std::string_view(op).substr(1, op.size() - 2);
  return origin.name.empty() ? fmt::format("a {} node", bare) : fmt::format("node {} ({})", quote(origin.name), bare);
}

}  // namespace treadle
