find_package(GTest QUIET)
treadle_require("${GTest_FOUND}" "libgtest-dev libgmock-dev")

add_executable(treadle_tests)
treadle_add_sources(treadle_tests ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(treadle_tests PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
# The time goes into the library, so optimising the tests would only slow the build.
target_compile_options(treadle_tests PRIVATE -O0)
target_link_libraries(treadle_tests PRIVATE treadle_internal fmt::fmt GTest::gmock GTest::gtest_main)
add_test(NAME treadle_tests COMMAND treadle_tests --gtest_brief=1)
