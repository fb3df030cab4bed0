# The toolchain of the portable wheel. scripts/wheel fills the folder that TREADLE_WHEEL_TOOLS names.
set(tools $ENV{TREADLE_WHEEL_TOOLS})
set(CMAKE_CXX_COMPILER ${tools}/build/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_PREFIX_PATH ${tools}/build)
set(ZLIB_USE_STATIC_LIBS ON)
set(TREADLE_NOTICES ${tools}/notices)

# The libraries use the system's C++ runtime, which they share with Python's other modules and with plug-ins. They link
# against the oldest that manylinux_2_28 allows, and get private copies of the few functions that it lacks.
set(flags "-L${tools}/link -Wl,-rpath-link,${tools}/runtime/lib:${tools}/build/lib -Wl,--exclude-libs,ALL -Wl,--as-needed")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${flags})
set(CMAKE_MODULE_LINKER_FLAGS_INIT ${flags})
# The command uses std::cout, which the old runtime does not set up for code from a new compiler.
set(CMAKE_EXE_LINKER_FLAGS_INIT "${flags} -static-libstdc++")
