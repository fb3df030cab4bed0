// Text attributes that name one of a few choices.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string_view>

#include "treadle/extend/attributes.h"

namespace treadle {

// The position of the attribute's text among `choices`. Any other text is a `ModelError` that lists them.
size_t choice_index(const Attributes& attributes, std::string_view name,
                    std::initializer_list<std::string_view> choices);

// `choices` are in the order of the enumerators.
template <class Enum>
Enum choice_of(const Attributes& attributes, std::string_view name, std::initializer_list<std::string_view> choices) {
  return static_cast<Enum>(choice_index(attributes, name, choices));
}

}  // namespace treadle
