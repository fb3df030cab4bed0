// Making a file's name from text that a model chose.
#pragma once

#include <string>
#include <string_view>

namespace treadle {

// Letters, digits, dots and hyphens stay, and all else becomes "_". It is not empty or long, and starts with no dot or
// hyphen.
std::string safe_file_name(std::string_view text);

}  // namespace treadle
