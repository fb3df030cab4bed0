// Args formats: the short strings that state the order of a kernel's launch arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/extend/graph.h"

namespace treadle {

// One field of an argument block.
struct Argument {
  enum class Kind : uint8_t {
    input,      // the address of the input at position `index`; null if it is absent
    output,     // likewise
    workspace,  // the address of workspace `index`
    tiling,     // the address of the launch parameters
    literal,    // `index` itself; padding is a literal 0
    list,       // the address of byte `index` of the block, where a folded slot's addresses lie
    hidden,     // what the kernel gives for `hidden_kind` and `index`
  };

  Kind kind = Kind::literal;
  uint64_t index = 0;
  size_t offset = 0;
  size_t bytes = sizeof(void*);
  std::string hidden_kind = {};
};

struct ArgsLayout {
  std::vector<Argument> arguments;
  size_t bytes = 0;
};

// Parses a format against a node. The lists of folded slots follow the last token's field, so that every field's offset
// is the same for all nodes. A `ModelError` gives the position of a bad token.
ArgsLayout lay_out_args(std::string_view format, const Node& node);

}  // namespace treadle
