add_library(treadle SHARED)
add_library(treadle::treadle ALIAS treadle)
treadle_add_sources(treadle ${CMAKE_CURRENT_SOURCE_DIR})

set(generated ${PROJECT_BINARY_DIR}/generated)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/model_file/schema.fbs)
add_custom_command(
  OUTPUT ${generated}/model_file/schema_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${generated}/model_file ${CMAKE_CURRENT_SOURCE_DIR}/model_file/schema.fbs
  DEPENDS model_file/schema.fbs)
target_sources(treadle PRIVATE ${generated}/model_file/schema_generated.h)
endif()

target_include_directories(treadle
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(treadle SYSTEM
  PRIVATE ${generated} ${FLATBUFFERS_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_features(treadle PUBLIC cxx_std_20)
target_compile_definitions(treadle PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
target_compile_options(treadle PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden -fno-math-errno)
target_link_options(treadle PRIVATE -Wl,-Bsymbolic-functions)
target_link_libraries(treadle PRIVATE fmt::fmt hwy::hwy ${RE2_LIBRARY} ${UTF8PROC_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(treadle PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
