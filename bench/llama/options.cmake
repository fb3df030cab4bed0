# llama-cpp-python turns on the library of llama.cpp's own programs, which it never loads and which doubles the build.
set(LLAMA_BUILD_COMMON OFF)
