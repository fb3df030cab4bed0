find_package(benchmark QUIET)
treadle_require("${benchmark_FOUND}" libbenchmark-dev)

add_executable(treadle_kernel_bench machine/simd/streams.cc)
treadle_add_sources(treadle_kernel_bench ${CMAKE_CURRENT_SOURCE_DIR}/kernels)
target_include_directories(treadle_kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(treadle_kernel_bench PRIVATE treadle_internal benchmark::benchmark fmt::fmt hwy::hwy)

add_executable(treadle_machine_limits kernels/simd/peak.cc)
treadle_add_sources(treadle_machine_limits ${CMAKE_CURRENT_SOURCE_DIR}/machine)
target_include_directories(treadle_machine_limits PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(treadle_machine_limits PRIVATE treadle_internal fmt::fmt hwy::hwy Threads::Threads)
