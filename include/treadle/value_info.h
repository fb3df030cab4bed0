// The description of a model's input or output.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "treadle/dtype.h"

namespace treadle {

// A fixed size, or a free one with or without a name.
struct Dimension {
  // -1 when free.
  int64_t size = -1;
  std::string name;

  Dimension() = default;
  template <std::integral Integer>
  Dimension(Integer fixed) : size(static_cast<int64_t>(fixed)) {}
  Dimension(std::string symbol) : name(std::move(symbol)) {}
  Dimension(const char* symbol) : name(symbol) {}
};

struct ValueInfo {
  std::string name;
  // For a container, that of its items; for a map, that of its values.
  DType dtype = DType::undefined;
  // Nothing when the rank is unknown, and for a container.
  std::optional<std::vector<Dimension>> shape = {};
  ValueKind kind = ValueKind::tensor;
  // A feedable initialiser: an input that a run may leave out.
  bool has_default = false;
};

}  // namespace treadle
