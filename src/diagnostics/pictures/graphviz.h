// Running Graphviz.
#pragma once

#include <string>
#include <string_view>

namespace treadle {

// What the program `dot` makes of the source. An `Error` says how to install it, or what it said.
std::string render_svg(std::string_view source);

}  // namespace treadle
