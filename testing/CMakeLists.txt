add_library(treadle_testing STATIC)
add_library(treadle::testing ALIAS treadle_testing)
treadle_add_sources(treadle_testing ${CMAKE_CURRENT_SOURCE_DIR}/kit)
target_include_directories(treadle_testing
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(treadle_testing PUBLIC treadle PRIVATE Threads::Threads)
set_target_properties(treadle_testing PROPERTIES EXPORT_NAME testing ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The fake engine as a plug-in, for the command and for Python.
add_library(treadle_fake MODULE plugin/fake_plugin.cc)
target_link_libraries(treadle_fake PRIVATE treadle_testing)
set_target_properties(treadle_fake PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

install(TARGETS treadle_testing EXPORT treadle)
install(DIRECTORY include/treadle TYPE INCLUDE)
