find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
treadle_require("${Python_Development.Module_FOUND}" python3-dev)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND OR NOT Python_NumPy_FOUND)
  message(FATAL_ERROR "The Python extension needs nanobind and NumPy: ${Python_EXECUTABLE} -m pip install nanobind numpy")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/treadle)

if(SKBUILD_SABI_VERSION)
  # One module for every Python. What depends on the version is in the package nanobind-backend.
  nanobind_add_module(treadle_python BACKEND_MODULE nanobind_backend NOMINSIZE NB_SUPPRESS_WARNINGS)
else()
  nanobind_add_module(treadle_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS)
  # One unit compiles in a third of the time.
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
treadle_add_sources(treadle_python ${CMAKE_CURRENT_SOURCE_DIR}/native)
target_link_libraries(treadle_python PRIVATE treadle treadle_ort)
target_include_directories(treadle_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS} ${XXHASH_INCLUDE_DIR})
set_target_properties(treadle_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")

# With links to the sources beside the extension, the build folder holds a package that can be imported.
file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/treadle treadle/[a-z]* treadle/_*.py*)
foreach(name ${package_files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/treadle/${name} ${package}/${name} SYMBOLIC)
endforeach()
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin/treadle ${package}/bin/treadle SYMBOLIC)
# PyTorch finds the back end through a package's metadata.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/treadle.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: treadle\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\ntreadle = treadle.torch:backend\n")

if(SKBUILD)
  # The wheel holds code of these packages, so it carries their notices.
  if(TREADLE_NOTICES)
    install(DIRECTORY ${TREADLE_NOTICES}/ DESTINATION treadle/notices COMPONENT python)
  else()
    foreach(name libcli11-dev libflatbuffers-dev libfmt-dev libhwy-dev libprotozero-dev libre2-dev libutf8proc-dev
        libxxhash-dev nlohmann-json3-dev)
      install(FILES /usr/share/doc/${name}/copyright DESTINATION treadle/notices RENAME ${name}.txt COMPONENT python OPTIONAL)
    endforeach()
  endif()
  file(GLOB nanobind_licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_licence} DESTINATION treadle/notices RENAME nanobind.txt COMPONENT python)
  set_target_properties(treadle_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS treadle_python LIBRARY DESTINATION treadle COMPONENT python)
  install(TARGETS treadle LIBRARY DESTINATION treadle/lib COMPONENT python NAMELINK_SKIP)
  install(TARGETS treadle_cli RUNTIME DESTINATION treadle/bin COMPONENT python)
endif()
