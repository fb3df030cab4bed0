// Fuzzes the parser of args formats: what it accepts prints back to the same tokens, and lies within its block.
#include "engine_interface/args_format.h"

#include <cstdlib>

#include "exercise.h"
#include "graph/context.h"

using namespace treadle;
using namespace treadle::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const OpDefinition definition{.name = "Described",
                                       .inputs = {required("x"), optional("bias"), variadic("rest")},
                                       .outputs = {required("y"), variadic("more")}};
  Graph graph(std::make_shared<GraphContext>(Registry::empty()));
  Value* matrix = graph.add_input("", {.dtype = DType::float32, .shape = {2, 3}});
  Value* unranked = graph.add_input("", Type::of_unknown_rank(DType::int64));
  const Node& node = graph.insert(definition, {matrix, nullptr, unranked, matrix}, 1 + size % 3);
  const std::string_view format(reinterpret_cast<const char*>(data), size);
  accepting_errors([&] {
    const std::vector<ArgsToken> tokens = parse_args_format(format, node);
    if (!tokens.empty() && parse_args_format(print_args_format(tokens), node) != tokens) std::abort();
    const ArgsLayout layout = lay_out_args(format, node);
    for (const Argument& argument : layout.arguments) {
      if (argument.offset + argument.bytes > layout.bytes) std::abort();
    }
  });
  return 0;
}
