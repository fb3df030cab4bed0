# Finds the system packages. A missing one stops with the command that installs it.

function(treadle_require found package)
  if(NOT found)
    message(FATAL_ERROR "Treadle needs ${package}. On Debian or Ubuntu: sudo apt-get install ${package}")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_package(fmt QUIET)
treadle_require("${fmt_FOUND}" libfmt-dev)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  # The code keeps to fmt 9, whose core.h has fmt::format, and whose format strings have no get() but convert to views.
  target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE FMT_DEPRECATED=)
endif()
find_package(hwy QUIET)
treadle_require("${hwy_FOUND}" libhwy-dev)
# Debian 12 has no CMake package for these two.
find_library(RE2_LIBRARY re2)
treadle_require("${RE2_LIBRARY}" libre2-dev)
find_library(UTF8PROC_LIBRARY utf8proc)
treadle_require("${UTF8PROC_LIBRARY}" libutf8proc-dev)

# These are used as headers alone. FlatBuffers' CMake package changes its name between releases; the others have none.
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h)
treadle_require("${FLATBUFFERS_INCLUDE_DIR}" libflatbuffers-dev)
find_program(FLATC flatc)
treadle_require("${FLATC}" flatbuffers-compiler)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
treadle_require("${PROTOZERO_INCLUDE_DIR}" libprotozero-dev)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
treadle_require("${JSON_INCLUDE_DIR}" nlohmann-json3-dev)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
treadle_require("${XXHASH_INCLUDE_DIR}" libxxhash-dev)
