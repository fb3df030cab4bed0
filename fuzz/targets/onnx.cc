// Fuzzes the ONNX importer with any bytes, and compiles and runs what it accepts.
#include "exercise.h"

using namespace treadle;
using namespace treadle::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes bytes = bytes_of(data, size);
  accepting_errors([&] { exercise(compile(bytes), seed_of(bytes)); });
  return 0;
}
