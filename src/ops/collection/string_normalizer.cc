// StringNormalizer: drops stop words and changes case, by Unicode's own mapping whatever the locale.
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ops/definition.h"

namespace treadle {
namespace {

std::string change_case(std::string_view text, bool to_upper) {
  std::string changed(text);
  if (std::ranges::all_of(text, [](char byte) { return static_cast<uint8_t>(byte) < 0x80; })) {
    const char first = to_upper ? 'a' : 'A';
    for (char& byte : changed) byte = static_cast<char>(byte ^ (static_cast<uint8_t>(byte - first) < 26 ? 0x20 : 0));
    return changed;
  }
  changed.clear();
  for (std::string_view rest = text; !rest.empty();) {
    utf8proc_int32_t letter = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(rest.data()), std::ssize(rest), &letter);
    if (length <= 0) fail<KernelError>("cannot change the case of {}, which is not UTF-8", quote(text));
    rest.remove_prefix(length);
    std::array<uint8_t, 4> bytes{};
    const auto count =
        utf8proc_encode_char(to_upper ? utf8proc_toupper(letter) : utf8proc_tolower(letter), bytes.data());
    changed.append(bytes.begin(), bytes.begin() + count);
  }
  return changed;
}

void normalize_strings(Launch& launch) {
  const Attributes& attributes = launch.attributes();
  const std::string& action = attributes.text("case_change_action");
  const bool is_case_sensitive = attributes.flag("is_case_sensitive");
  const auto key_of = [&](std::string_view text) {
    return is_case_sensitive ? std::string(text) : change_case(text, false);
  };
  std::unordered_set<std::string> stop_words;
  for (const std::string& word : attributes.texts("stopwords")) stop_words.insert(key_of(word));

  const TensorView x = launch.input(0);
  Shape shape = x.shape;
  shape.back() = std::max<int64_t>(x.size(), 1);
  auto* kept = launch.resize_output(0, shape).as<std::string_view>();
  kept[0] = {};
  int64_t count = 0;
  for (const std::string_view text : std::span(x.as<std::string_view>(), x.size())) {
    if (!stop_words.empty() && stop_words.contains(key_of(text))) continue;
    kept[count++] = action == "NONE" ? text : launch.keep_string(change_case(text, action == "UPPER"));
  }
  shape.back() = std::max<int64_t>(count, 1);
  launch.resize_output(0, shape);
}

void infer_normalized_strings(Inference& op) {
  const std::string& action = op.attributes().text("case_change_action");
  op.require(action == "NONE" || action == "LOWER" || action == "UPPER",
             "case_change_action is {}, not NONE, LOWER or UPPER", action);
  Dims shape = op.input(0).shape;
  op.require(shape.size() == 1 || shape.size() == 2, "needs the shape [n] or [1, n], not {}", shape);
  if (shape.size() == 2) op.require_equal(shape[0], 1, "needs the shape [n] or [1, n], not {}", shape);
  shape.back() = op.data_dim(max(shape.back(), 1));
  op.set_output(0, shape);
}

}  // namespace

void add_string_normalizer(Registry& registry) {
  registry.add_operator({
      .name = "StringNormalizer",
      .inputs = {required("x", DType::string)},
      .outputs = {required("y", DType::string)},
      .attributes = {{"case_change_action", "NONE"},
                     {"is_case_sensitive", false},
                     {"locale", ""},
                     optional_attribute("stopwords", AttributeKind::texts)},
      .infer = infer_normalized_strings,
      .reference = normalize_strings,
      .shape_class = ShapeClass::bounded,
  });
}

}  // namespace treadle
