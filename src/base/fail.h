// Throwing errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <string_view>

#include "treadle/error.h"

namespace treadle {

// Instantiated for each kind of error.
template <class Kind>
[[noreturn]] void fail_formatted(fmt::string_view format, fmt::format_args arguments);

template <class Kind, class... Arguments>
[[noreturn]] void fail(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  fail_formatted<Kind>(format, fmt::make_format_args(arguments...));
}

// Throws an error of the same kind as `error`, with `place` as the first line of its message.
[[noreturn]] void fail_at(const Error& error, std::string_view place, const std::string& node);

// A user's text in double quotes, with control characters and bytes that are not UTF-8 escaped.
std::string quote(std::string_view text);
// Each quoted, with commas between; "none" for an empty list.
std::string quote_all(std::span<const std::string> texts);

}  // namespace treadle
