#include "graph/printer.h"

#include <fmt/ranges.h>

#include <array>

#include "base/fail.h"

namespace treadle {
namespace {

std::string attribute_text(const Attribute& attribute) {
  constexpr size_t longest_list = 16;
  return std::visit(
      [&]<class T>(const T& data) {
        if constexpr (std::is_same_v<T, Tensor>) {
          return fmt::format("{}{}", name_of(data.dtype()), to_string(data.shape()));
        } else if constexpr (std::is_same_v<T, std::string>) {
          return quote(data);
        } else if constexpr (std::is_arithmetic_v<T>) {
          return fmt::format("{}", data);
        } else {
          return data.size() > longest_list ? fmt::format("[{} items]", data.size()) : fmt::format("{}", data);
        }
      },
      attribute.data);
}

class GraphPrinter {
 public:
  std::string text;

  void print(const Graph& graph, const std::string& indent) {
    text += fmt::format("{}graph({})\n", indent, list(graph.inputs(), true));
    for (const Node& node : graph.nodes()) {
      text += fmt::format("{}  {} = {}({})", indent, list(node.outputs(), true), node.op(), list(node.inputs(), false));
      for (const Attribute& attribute : node.attributes)
        text += fmt::format(" {}={}", attribute.name, attribute_text(attribute));
      text += node.engine.empty() ? "\n" : " on " + node.engine + "\n";
      for (const auto& subgraph : node.subgraphs()) print(*subgraph, indent + "    ");
    }
    text += fmt::format("{}  return {}\n", indent, list(graph.outputs(), false));
  }

 private:
  // Constants have no line of their own, so they always show their type.
  std::string list(const Values& values, bool with_types) {
    Texts items;
    for (const Value* value : values) {
      std::string& item = items.emplace_back(value != nullptr ? name_(*value) : "_");
      if (value == nullptr || (!with_types && !value->is_constant())) continue;
      item += ": " + to_string(value->type);
      if (value->type.elements) item += " " + to_string(*value->type.elements);
      if (!value->format.is_plain()) item += " as " + value->format.name();
    }
    return fmt::format("{}", fmt::join(items, ", "));
  }

  ValueNamer name_;
};

}  // namespace

std::string to_string(const Type& type) {
  constexpr std::array<std::string_view, 6> kinds = {"tensor", "sequence",        "optional", "optional sequence",
                                                     "map",    "sequence of maps"};
  if (type.dtype == DType::container)
    return fmt::format("{}({})", kinds[static_cast<size_t>(type.kind)], name_of(type.item_dtype));
  return std::string(name_of(type.dtype)) + (type.has_rank ? to_string(type.shape) : "[...]");
}

std::string to_string(const Graph& graph) {
  GraphPrinter printer;
  printer.print(graph, "");
  return printer.text;
}

}  // namespace treadle
