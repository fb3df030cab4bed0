// Tokenizer: cuts each string into tokens along a new last axis, as scikit-learn's text pipelines need.
#include <re2/re2.h>

#include <algorithm>

#include "ops/definition.h"
#include "ops/microsoft/operators.h"

namespace treadle {
namespace {

using Tokens = std::vector<std::string_view>;

bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) != 0x80; }

size_t after_character(std::string_view text, size_t position) {
  do ++position;
  while (position < text.size() && !starts_character(text[position]));
  return position;
}

RE2::Options longest_matches() {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(true);
  return options;
}

// Those that are not empty, as parts of `text`.
Tokens matches_in(std::string_view text, const RE2& pattern) {
  Tokens matches;
  re2::StringPiece match;
  for (size_t from = 0; from < text.size() && pattern.Match(text, from, text.size(), RE2::UNANCHORED, &match, 1);) {
    const auto begin = static_cast<size_t>(match.data() - text.data());
    if (!match.empty()) matches.push_back(text.substr(begin, match.size()));
    from = match.empty() ? after_character(text, begin) : begin + match.size();
  }
  return matches;
}

void append_gaps(std::string_view text, const Tokens& matches, Tokens& gaps) {
  const char* begin = text.data();
  for (const std::string_view match : matches) {
    gaps.emplace_back(begin, match.data());
    begin = match.data() + match.size();
  }
  gaps.emplace_back(begin, text.data() + text.size());
}

bool splits_into_characters(const Attributes& attributes) {
  return attributes.texts("separators") == Texts{""} || attributes.text("tokenexp") == ".";
}

Texts patterns_of(const Attributes& attributes) {
  if (splits_into_characters(attributes)) return {"(?s:.)"};
  return attributes.has("separators") ? attributes.texts("separators") : Texts{attributes.text("tokenexp")};
}

void infer_tokens(Inference& op) {
  const Attributes& attributes = op.attributes();
  op.require(attributes.has("separators") == attributes.text("tokenexp").empty(),
             "needs either separators or tokenexp");
  for (const std::string& source : patterns_of(attributes)) {
    const RE2 pattern(source, longest_matches());
    op.require(pattern.ok(), "the pattern {} is not one of RE2: {}", quote(source), pattern.error());
  }
  Dims shape = op.input(0).shape;
  shape.push_back(op.data_dim());
  op.set_output(0, shape);
}

// Each pattern cuts up what the one before has left.
std::vector<Tokens> tokens_of(std::span<const std::string_view> texts, const Attributes& attributes) {
  const bool keeps_gaps = attributes.has("separators") && !splits_into_characters(attributes);
  std::vector<Tokens> rows;
  for (const std::string_view text : texts) rows.push_back({text});
  for (const std::string& source : patterns_of(attributes)) {
    const RE2 pattern(source, longest_matches());
    for (Tokens& row : rows) {
      for (const std::string_view piece : std::exchange(row, {})) {
        const Tokens matches = matches_in(piece, pattern);
        if (keeps_gaps) {
          append_gaps(piece, matches, row);
        } else {
          row = matches;
        }
      }
    }
  }
  return rows;
}

void write_tokens(Launch& launch) {
  const Attributes& attributes = launch.attributes();
  const TensorView x = launch.input(0);
  const int64_t shortest = std::max<int64_t>(attributes.integer("mincharnum"), 1);
  std::vector<Tokens> rows = tokens_of(std::span(x.as<std::string_view>(), x.size()), attributes);
  int64_t width = 0;
  for (Tokens& row : rows) {
    std::erase_if(row,
                  [&](std::string_view token) { return std::ranges::count_if(token, starts_character) < shortest; });
    if (attributes.flag("mark")) {
      row.insert(row.begin(), "\x02");
      row.emplace_back("\x03");
    }
    width = std::max(width, std::ssize(row));
  }
  Shape shape = x.shape;
  shape.push_back(width);
  auto* tokens = launch.resize_output(0, shape).as<std::string_view>();
  for (Tokens& row : rows) {
    row.resize(width, attributes.text("pad_value"));
    tokens = std::ranges::copy(row, tokens).out;
  }
}

}  // namespace

void add_tokenizer(Registry& registry) {
  registry.add_operator({
      .name = "com.microsoft.Tokenizer",
      .inputs = {required("X", DType::string)},
      .outputs = {required("Y", DType::string)},
      .attributes = {{"mark", 0},
                     {"mincharnum", 1},
                     {"pad_value", ""},
                     optional_attribute("separators", AttributeKind::texts),
                     {"tokenexp", ""}},
      .infer = infer_tokens,
      .reference = write_tokens,
      .shape_class = ShapeClass::unbounded,
  });
}

}  // namespace treadle
