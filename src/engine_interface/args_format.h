// What an args format makes of a node: the fields of its argument block, and which tensor each stands for.
#pragma once

#include "engine_interface/args_tokens.h"

namespace treadle {

// One field of an argument block.
struct Argument {
  enum class Kind : uint8_t {
    input,         // the address of the input at position `index`; null if it is absent
    output,        // likewise
    input_shape,   // that input's rank and the room for dimensions, as 32 bits each, then the dimensions
    output_shape,  // likewise
    workspace,     // the address of workspace `index`
    tiling,        // the address of the launch parameters
    literal,       // `index` itself; padding is a literal 0
    list,          // the address of byte `index` of the block, where what is folded lies
    hidden,        // what the kernel gives for `hidden_kind` and `index`
  };

  Kind kind = Kind::literal;
  uint64_t index = 0;
  size_t offset = 0;
  size_t bytes = sizeof(void*);
  std::string hidden_kind = {};
};

// Says that an entry of the args size list is a tensor's.
struct ArgsMapEntry {
  Role role = Role::input;
  size_t entry = 0;
  size_t instance = 0;

  bool operator==(const ArgsMapEntry&) const = default;
};

struct ArgsLayout {
  std::vector<Argument> arguments;
  size_t bytes = 0;
  // The args size list, in which a tensor has 0 until a dump fills it in, and where each entry lies in the block.
  std::vector<size_t> sizes;
  std::vector<size_t> offsets;
  std::vector<ArgsMapEntry> map;
};

// What is folded follows the last token's field, so that every field's offset is the same for all nodes. A descriptor
// is the distance in bytes from its start to its addresses, each instance's shape, and then each instance's address.
ArgsLayout lay_out_args(std::string_view format, const Node& node);

// These fill a field of the kind `input_shape` or `output_shape`: the first at load, the second for each new shape.
void write_shape_room(std::byte* field, size_t bytes);
void write_shape_argument(std::byte* field, std::span<const int64_t> shape);

}  // namespace treadle
