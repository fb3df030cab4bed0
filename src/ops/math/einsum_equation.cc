#include "ops/math/einsum_equation.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace treadle {
namespace {

constexpr std::string_view ellipsis = "...";

bool is_letter(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }

// Axes of an ellipsis are numbered from its end, which lines them up for broadcasting.
std::optional<std::string> label_axes(std::string term, int64_t ellipsis_rank) {
  const size_t position = term.find(ellipsis);
  if (position != std::string::npos) term.erase(position, ellipsis.size());
  if (!std::all_of(term.begin(), term.end(), is_letter)) return std::nullopt;
  for (int64_t axis = 1; position != std::string::npos && axis <= ellipsis_rank; ++axis) {
    term.insert(position, 1, static_cast<char>(axis));
  }
  return term;
}

// The ellipsis, then the letters that occur once, in alphabetical order.
std::string implicit_output(const std::string& terms) {
  std::string letters;
  for (const char label : terms) {
    if (is_letter(label) && std::count(terms.begin(), terms.end(), label) == 1) letters += label;
  }
  std::sort(letters.begin(), letters.end());
  return std::string(ellipsis) + letters;
}

EinsumEquation faulty_equation(std::string problem) { return {{}, {}, std::move(problem)}; }

}  // namespace

EinsumEquation parse_einsum(std::string_view text, std::span<const int64_t> ranks) {
  std::string whole(text);
  std::erase(whole, ' ');
  const size_t arrow = whole.find("->");
  const std::string terms = whole.substr(0, arrow);
  if (std::count(terms.begin(), terms.end(), ',') + 1 != std::ssize(ranks)) {
    return faulty_equation(fmt::format("needs one term for each of {} inputs", ranks.size()));
  }
  EinsumEquation equation;
  std::string all_labels;
  int64_t widest_ellipsis = 0;
  size_t start = 0;
  for (const int64_t rank : ranks) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const int64_t letters = std::count_if(term.begin(), term.end(), is_letter);
    const std::optional<std::string> labels = label_axes(term, rank - letters);
    if (!labels || std::ssize(*labels) != rank) {
      return faulty_equation(fmt::format("does not fit input {}, of rank {}", equation.inputs.size(), rank));
    }
    widest_ellipsis = std::max(widest_ellipsis, rank - letters);
    equation.inputs.push_back(*labels);
    all_labels += *labels;
  }
  const std::optional<std::string> output =
      label_axes(arrow == std::string::npos ? implicit_output(terms) : whole.substr(arrow + 2), widest_ellipsis);
  const auto is_sound = [&](char label) {
    return all_labels.find(label) != std::string::npos && output->find(label) == output->rfind(label);
  };
  if (!output || !std::all_of(output->begin(), output->end(), is_sound)) {
    return faulty_equation("must give the output distinct letters of the inputs");
  }
  equation.output = *output;
  return equation;
}

}  // namespace treadle
