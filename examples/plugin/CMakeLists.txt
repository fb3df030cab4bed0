# A project of its own, built against an installed Treadle:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.25)
project(example_plugin LANGUAGES CXX)
find_package(treadle REQUIRED)

add_library(example_plugin MODULE plugin.cc random_choice.cc rectifier_engine.cc)
target_link_libraries(example_plugin PRIVATE treadle::treadle)

enable_testing()
add_executable(check_plugin check_plugin.cc)
target_link_libraries(check_plugin PRIVATE treadle::testing)
add_test(NAME check_plugin COMMAND check_plugin $<TARGET_FILE:example_plugin>)
