# Only the code under test reports coverage. Tracing every comparison would make the kernels several times slower.
target_compile_options(treadle PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls)

add_library(treadle_fuzzing OBJECT allocation_cap.cc exercise.cc mutate_graph.cc)
target_include_directories(treadle_fuzzing PUBLIC ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(treadle_fuzzing PUBLIC treadle_internal fmt::fmt)

add_custom_target(treadle_fuzzers)
foreach(name args_format dump graphs model_file npy onnx)
  add_executable(fuzz_${name} targets/${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE treadle_fuzzing)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(treadle_fuzzers fuzz_${name})
endforeach()

# Parsing these again for each unit would take a third of this build.
target_precompile_headers(treadle PRIVATE <algorithm> <array> <atomic> <cmath> <filesystem> <functional> <list> <map> <memory>
  <numeric> <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
