// The equation of an Einsum, with one label for every axis.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {

// A label is a letter, or a small number for an axis that an ellipsis stands for.
inline constexpr size_t einsum_label_count = 128;

struct EinsumEquation {
  std::vector<std::string> inputs;
  std::string output;
  // What is wrong with the equation, or empty.
  std::string problem;
};

EinsumEquation parse_einsum(std::string_view text, std::span<const int64_t> ranks);

}  // namespace treadle
