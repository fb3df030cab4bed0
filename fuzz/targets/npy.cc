// Fuzzes the reader of .npy files.
#include "treadle/npy.h"

#include "exercise.h"

using namespace treadle;
using namespace treadle::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  for (const DType expected : {DType::bfloat16, DType::int4}) {
    accepting_errors([&] { read_npy(bytes_of(data, size), expected).clone(); });
  }
  return 0;
}
