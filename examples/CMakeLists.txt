add_executable(treadle_example_classify classify.cc)
target_link_libraries(treadle_example_classify PRIVATE treadle::treadle)

# The plug-in is a project of its own, which the tests build. This target only shows its sources to the linter.
file(GLOB plugin_sources plugin/*.cc)
add_library(treadle_example_plugin OBJECT EXCLUDE_FROM_ALL ${plugin_sources})
set_target_properties(treadle_example_plugin PROPERTIES UNITY_BUILD ON)
target_link_libraries(treadle_example_plugin PRIVATE treadle::testing)
