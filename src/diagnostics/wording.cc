#include "diagnostics/wording.h"

#include "base/fail.h"
#include "treadle/extend/graph.h"

namespace treadle {

std::string tensor_text(const TensorView& tensor) {
  return fmt::format("{}{}", name_of(tensor.dtype), to_string(tensor.shape));
}

std::string operands_text(const Operands& operands, bool shows_formats) {
  std::string text;
  const auto add = [&](size_t index, const Value* value, const TensorView& tensor) {
    text += (index > 0 ? ", " : "") + (value != nullptr ? tensor_text(tensor) : "_");
    if (shows_formats && value != nullptr && !value->format.is_plain()) text += " as " + value->format.name();
  };
  for (size_t index = 0; index < operands.input_count(); ++index)
    add(index, operands.node().input(index), operands.input(index));
  text += " -> ";
  for (size_t index = 0; index < operands.output_count(); ++index)
    add(index, operands.node().output(index), operands.output(index));
  return text;
}

std::string scopes_text(std::span<const Scope> scopes) {
  std::string text;
  for (const Scope& scope : scopes) {
    const std::string name = scope.node->name();
    text.insert(0, fmt::format(", in {}{} {} {}", scope.node->op(), name.empty() ? "" : " " + quote(name),
                               scope.is_loop ? "iteration" : "branch", scope.position));
  }
  return text;
}

std::string origins_text(const Node& node) {
  std::string text;
  for (const Origin& origin : node.origins)
    text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", quote(origin.name), escaped(origin.op));
  return text;
}

std::string escaped(std::string_view text) {
  const std::string quoted = quote(text);
  std::string bare;
  for (size_t index = 1; index + 1 < quoted.size(); ++index) {
    // Quotes and backslashes need no escape where there are no quotes around them.
    if (quoted[index] == '\\' && (quoted[index + 1] == '"' || quoted[index + 1] == '\\')) ++index;
    bare += quoted[index];
  }
  return bare;
}

std::string json_text(std::string_view text) {
  std::string json = "\"";
  for (const char character : escaped(text)) {
    if (character == '"' || character == '\\') json += '\\';
    json += character;
  }
  return json + '"';
}

}  // namespace treadle
