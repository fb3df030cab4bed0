// What `treadle substitute` loads into every process, so that all ways to ONNX Runtime's library lead to Treadle's.
// It needs only the C library, and loads Treadle only when a process asks for ONNX Runtime.
#include <dlfcn.h>
#include <fnmatch.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

using Open = void* (*)(const char*, int);

Open next_dlopen() { return reinterpret_cast<Open>(dlsym(RTLD_NEXT, "dlopen")); }

const char* name_in(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash != nullptr ? slash + 1 : path;
}

// Treadle's library lies beside this one. It is never unloaded, since its threads outlive its sessions.
[[gnu::noinline]] void* open_library(int flags) {
  Dl_info self{};
  char path[PATH_MAX];
  dladdr(reinterpret_cast<void*>(open_library), &self);
  const auto folder_length = static_cast<int>(name_in(self.dli_fname) - self.dli_fname);
  std::snprintf(path, sizeof(path), "%.*slibonnxruntime.so", folder_length, self.dli_fname);
  return next_dlopen()(path, flags);
}

void* function_named(const char* name) {
  void* library = open_library(RTLD_NOW);
  if (library != nullptr) return dlsym(library, name);
  std::fprintf(stderr, "treadle: cannot load its libonnxruntime.so: %s\n", dlerror());
  std::abort();
}

// The start of OrtApi and of OrtApiBase.
struct Api {
  void* (*create_status)(int code, const char* message);
};

struct ApiBase {
  const Api* (*api_for)(unsigned version);
};

}  // namespace

// The loader takes these for a program's references to any library and any symbol version.
extern "C" {

const ApiBase* OrtGetApiBase() { return reinterpret_cast<const ApiBase* (*)()>(function_named("OrtGetApiBase"))(); }

void* OrtSessionOptionsAppendExecutionProvider_CPU(void* options, int use_arena) {
  void* function = function_named("OrtSessionOptionsAppendExecutionProvider_CPU");
  return reinterpret_cast<void* (*)(void*, int)>(function)(options, use_arena);
}

// Builds for GPUs export these too, and theirs must not be handed Treadle's options.
void* OrtSessionOptionsAppendExecutionProvider_CUDA() {
  constexpr int not_implemented = 9;
  return OrtGetApiBase()->api_for(1)->create_status(not_implemented,
                                                    "Treadle's libonnxruntime has only the CPU provider");
}
[[gnu::alias("OrtSessionOptionsAppendExecutionProvider_CUDA")]] void* OrtSessionOptionsAppendExecutionProvider_Dnnl();
[[gnu::alias("OrtSessionOptionsAppendExecutionProvider_CUDA")]] void*
OrtSessionOptionsAppendExecutionProvider_MIGraphX();
[[gnu::alias("OrtSessionOptionsAppendExecutionProvider_CUDA")]] void* OrtSessionOptionsAppendExecutionProvider_ROCM();
[[gnu::alias("OrtSessionOptionsAppendExecutionProvider_CUDA")]] void*
OrtSessionOptionsAppendExecutionProvider_Tensorrt();

// This serves the programs that open the library by a path, and look its entry point up there.
void* dlopen(const char* path, int flags) noexcept {
  const char* name = path != nullptr ? name_in(path) : "";
  if (fnmatch("libonnxruntime.so*", name, 0) == 0 ||
      fnmatch("libonnxruntime-[0-9a-f][0-9a-f][0-9a-f][0-9a-f]*.so*", name, 0) == 0) {
    // A library that the program loads next may need the real one by its soname, as Java's binding does.
    if (name != path) next_dlopen()(path, RTLD_LAZY | (flags & RTLD_NOLOAD));
    return open_library(flags);
  }
  if (fnmatch("onnxruntime_pybind11_state*.so", name, 0) == 0 &&
      secure_getenv("TREADLE_ALLOW_ONNXRUNTIME") == nullptr) {
    std::fprintf(stderr,
                 "treadle: warning: process %d was meant to use Treadle, but loads the real onnxruntime from %s\n"
                 "  Python ignored or lost PYTHONPATH, or cannot import treadle\n",
                 getpid(), path);
  }
  // This must be a tail call, since dlopen searches the RUNPATH of the code that its return address lies in.
  return next_dlopen()(path, flags);
}

}  // extern "C"
