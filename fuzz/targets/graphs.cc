// Compiles and runs well-formed random graphs: optimised on the default engines, or as they are on the reference.
#include "graph/structure.h"
#include "mutate_graph.h"
#include "treadle/graph_builder.h"

using namespace treadle;
using namespace treadle::fuzz;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  return mutate_graph(data, size, capacity, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes bytes = bytes_of(data, size);
  const uint32_t seed = seed_of(bytes);
  accepting_errors([&] {
    const ModelGraph source = read_graph_of(bytes);
    GraphBuilder builder;
    for (const ModelInput& input : source.inputs) builder.input(input.info);
    size_t index = 0;
    for (Value* output : copy_nodes(*source.graph, builder.graph())) builder.output(std::to_string(index++), output);
    exercise(compile(builder,
                     seed % 3 == 0 ? CompileOptions{.engines = {"reference"}, .optimize = false} : CompileOptions()),
             seed);
  });
  return 0;
}
