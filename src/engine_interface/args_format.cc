#include "engine_interface/args_format.h"

#include <charconv>

#include "base/fail.h"

namespace treadle {
namespace {

// `{ws*}` has room for this many addresses.
constexpr uint64_t workspace_slots = 16;

class ArgsParser {
 public:
  ArgsParser(std::string_view format, const Node& node) : format_(format), node_(node) {}

  ArgsLayout parse() {
    if (format_.empty()) {
      for (const Argument::Kind role : {Argument::Kind::input, Argument::Kind::output}) {
        for (const size_t position : present(role)) add({role, position});
      }
    }
    while (position_ < format_.size()) {
      const size_t end = format_.find('}', position_);
      require(format_[position_] == '{' && end != std::string_view::npos, "expected a token in braces");
      token_ = format_.substr(position_ + 1, end - position_ - 1);
      parse_token();
      require(token_.empty(), "unknown token");
      position_ = end + 1;
    }
    for (const Folded& list : folded_) {
      layout_.arguments[list.pointer].index = layout_.bytes;
      for (size_t position = list.first; position < operands(list.role).size(); ++position) add({list.role, position});
    }
    return std::move(layout_);
  }

 private:
  struct Folded {
    size_t pointer;
    Argument::Kind role;
    size_t first;
  };

  void parse_token() {
    using Kind = Argument::Kind;
    if (token_.empty()) {
      add({});
    } else if (take(".32b")) {
      add({.bytes = 4});
    } else if (take("#.32b")) {
      add({.index = take_number(UINT32_MAX), .bytes = 4});
    } else if (take("#")) {
      add({.index = take_number(UINT64_MAX)});
    } else if (take("ws*")) {
      for (uint64_t index = 0; index < workspace_slots; ++index) add({Kind::workspace, index});
    } else if (take("ws")) {
      add({Kind::workspace, take_number(workspace_slots - 1)});
    } else if (take("t")) {
      add({Kind::tiling});
    } else if (take("ffts_addr")) {
      add({.kind = Kind::hidden, .hidden_kind = "ffts_addr"});
    } else if (take("hi.")) {
      const std::string kind(token_.substr(0, token_.find_first_of("0123456789")));
      require(!kind.empty() && take(kind), "expected a kind of hidden input");
      add({.kind = Kind::hidden, .index = take_number(UINT32_MAX), .hidden_kind = kind});
      require(take("*"), "expected a star");
    } else if (take("i")) {
      parse_operand(Kind::input, node_.definition().inputs);
    } else if (take("o")) {
      parse_operand(Kind::output, node_.definition().outputs);
    }
  }

  void parse_operand(Argument::Kind role, const std::vector<Slot>& slots) {
    if (take("_instance*")) {
      for (const size_t position : present(role)) add({role, position});
    } else if (take("_instance")) {
      const std::vector<size_t> instances = present(role);
      add({role, instances[take_index(instances.size())]});
      take("*");
    } else if (take("*")) {
      for (size_t slot = 0; slot < slots.size(); ++slot) add_slot(role, slots[slot], slot, /*folds=*/true);
    } else {
      const size_t slot = take_index(slots.size());
      add_slot(role, slots[slot], slot, !take("*"));
    }
  }

  void add_slot(Argument::Kind role, const Slot& slot, size_t first, bool folds) {
    if (slot.arity != Slot::Arity::variadic) {
      add({role, first});
    } else if (folds) {
      folded_.push_back({layout_.arguments.size(), role, first});
      add({Argument::Kind::list});
    } else {
      for (size_t position = first; position < operands(role).size(); ++position) add({role, position});
    }
  }

  void add(Argument argument) {
    argument.offset = layout_.bytes;
    layout_.bytes += argument.bytes;
    layout_.arguments.push_back(std::move(argument));
  }

  const Values& operands(Argument::Kind role) const { return role == Argument::Kind::input ? node_.inputs() : node_.outputs(); }

  std::vector<size_t> present(Argument::Kind role) const {
    std::vector<size_t> positions;
    for (size_t position = 0; position < operands(role).size(); ++position) {
      if (operands(role)[position] != nullptr) positions.push_back(position);
    }
    return positions;
  }

  bool take(std::string_view prefix) {
    const bool is_there = token_.starts_with(prefix);
    if (is_there) token_.remove_prefix(prefix.size());
    return is_there;
  }

  uint64_t take_number(uint64_t largest) {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(token_.data(), token_.data() + token_.size(), number);
    require(error == std::errc() && number <= largest, "expected a decimal number within the field's range");
    token_.remove_prefix(end - token_.data());
    return number;
  }

  size_t take_index(size_t count) {
    const uint64_t index = take_number(UINT64_MAX);
    require(index < count, "the node has no operand with this index");
    return index;
  }

  void require(bool condition, std::string_view problem) const {
    if (!condition) fail<ModelError>("args format {}, position {}: {}", quote(format_), position_, problem);
  }

  std::string_view format_;
  const Node& node_;
  size_t position_ = 0;
  std::string_view token_;
  ArgsLayout layout_;
  std::vector<Folded> folded_;
};

}  // namespace

ArgsLayout lay_out_args(std::string_view format, const Node& node) { return ArgsParser(format, node).parse(); }

}  // namespace treadle
