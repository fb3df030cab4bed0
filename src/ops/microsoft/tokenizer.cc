// Tokenizer: cuts each string into tokens along a new last axis, as scikit-learn's text pipelines need.
#include <re2/re2.h>

#include <algorithm>
#include <deque>

#include "ops/definition.h"

namespace treadle {
namespace {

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

class Tokenizer {
 public:
  explicit Tokenizer(const Attributes& attributes)
      : keeps_gaps_(attributes.has("separators") && !splits_into_characters(attributes)),
        marks_(attributes.flag("mark")),
        min_characters_(std::max<int64_t>(attributes.integer("mincharnum"), 1)) {
    for (const std::string& source : patterns_of(attributes)) patterns_.emplace_back(source, longest_matches());
  }

  // Calls `add` with each token.
  template <class Add>
  void split(std::string_view text, const Add& add) {
    if (marks_) add("\x02");
    // Each pattern cuts up the pieces that the one before it has left.
    for (cuts_.assign(1, {text}); !cuts_.empty();) {
      if (cuts_.size() > patterns_.size()) {
        if (std::ranges::count_if(cuts_.back().text, starts_character) >= min_characters_) add(cuts_.back().text);
        cuts_.pop_back();
      } else if (const std::optional<std::string_view> piece = next_piece(cuts_.back(), patterns_[cuts_.size() - 1])) {
        cuts_.push_back({*piece});
      } else {
        cuts_.pop_back();
      }
    }
    if (marks_) add("\x03");
  }

 private:
  // A piece of text that is being cut, and where its last match ended.
  struct Cut {
    std::string_view text;
    size_t position = 0;
  };

  // Gives the next match that is not empty or, for a separator, the gap before it.
  std::optional<std::string_view> next_piece(Cut& cut, const RE2& pattern) const {
    const std::string_view text = cut.text;
    const size_t start = std::exchange(cut.position, text.size());
    re2::StringPiece match;
    for (size_t from = start;
         from < text.size() && pattern.Match(text, from, text.size(), RE2::UNANCHORED, &match, 1);) {
      const auto begin = static_cast<size_t>(match.data() - text.data());
      if (!match.empty()) {
        cut.position = begin + match.size();
        return keeps_gaps_ ? text.substr(start, begin - start) : text.substr(begin, match.size());
      }
      from = after_character(text, begin);
    }
    return keeps_gaps_ && start < text.size() ? std::optional(text.substr(start)) : std::nullopt;
  }

  bool keeps_gaps_;
  bool marks_;
  int64_t min_characters_;
  std::deque<RE2> patterns_;
  // There is one for each pattern that is at work, and then the finished token.
  std::vector<Cut> cuts_;
};

// The first pass counts the tokens, which gives the output its shape. It keeps those of the first texts, up to a fixed
// amount of memory, and only the others are cut again.
void write_tokens(Launch& launch) {
  constexpr size_t max_kept = 1 << 14;
  const TensorView x = launch.input(0);
  const std::span texts(x.as<std::string_view>(), x.size());
  Tokenizer tokenizer(launch.attributes());
  std::vector<std::string_view> kept;
  std::vector<int64_t> kept_counts;
  int64_t width = 0;
  for (const std::string_view text : texts) {
    int64_t count = 0;
    tokenizer.split(text, [&](std::string_view token) {
      if (kept.size() < max_kept) kept.push_back(token);
      ++count;
    });
    if (std::max(kept.size(), kept_counts.size()) < max_kept) kept_counts.push_back(count);
    width = std::max(width, count);
  }
  Shape shape = x.shape;
  shape.push_back(width);
  auto* tokens = launch.resize_output(0, shape).as<std::string_view>();
  const std::string_view padding = launch.attributes().text("pad_value");
  auto next = kept.begin();
  for (size_t row = 0; row < texts.size(); ++row) {
    std::string_view* const end = tokens + width;
    if (row < kept_counts.size()) {
      tokens = std::copy_n(next, kept_counts[row], tokens);
      next += kept_counts[row];
    } else {
      tokenizer.split(texts[row], [&](std::string_view token) { *tokens++ = token; });
    }
    std::fill(std::exchange(tokens, end), end, padding);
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
