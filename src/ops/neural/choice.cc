#include "ops/neural/choice.h"

#include <algorithm>

#include "base/fail.h"

namespace treadle {

size_t choice_index(const Attributes& attributes, std::string_view name,
                    std::initializer_list<std::string_view> choices) {
  const std::string& text = attributes.text(name);
  const auto* found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) {
    fail<ModelError>("{} is {}, but must be one of {}", name, quote(text),
                     quote_all(Texts(choices.begin(), choices.end())));
  }
  return static_cast<size_t>(found - choices.begin());
}

}  // namespace treadle
