// The patterns with which a user names values.
#pragma once

#include <string_view>

namespace treadle {

// `*` stands for any text, none included. Every other character stands for itself.
bool matches_wildcard(std::string_view pattern, std::string_view text);

}  // namespace treadle
