// Names for values in listings and reports.
#pragma once

#include <string>
#include <unordered_map>

#include "treadle/extend/graph.h"

namespace treadle {

class ValueNamer {
 public:
  // The value's own name or, if it has none, "%" and a number that stays the same.
  std::string operator()(const Value& value) {
    if (!value.name.empty()) return value.name;
    return "%" + std::to_string(numbers_.emplace(&value, numbers_.size()).first->second);
  }

 private:
  std::unordered_map<const Value*, size_t> numbers_;
};

}  // namespace treadle
