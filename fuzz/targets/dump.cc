// Fuzzes the reader of exception dumps, and replays what it accepts. An input is a dump.json followed by .npy files,
// which are named 0.npy, 1.npy and so on.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "exercise.h"
#include "treadle/replay.h"

using namespace treadle;
using namespace treadle::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto folder = std::filesystem::temp_directory_path() / ("treadle-fuzz-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  for (int index = -1; !rest.empty(); ++index) {
    const std::string_view part = rest.substr(0, rest.find("\x93NUMPY", 1));
    std::ofstream(folder / (index < 0 ? "dump.json" : std::to_string(index) + ".npy"), std::ios::binary) << part;
    rest.remove_prefix(part.size());
  }
  accepting_errors([&] { replay(folder, {.threads = 1, .timeout = run_timeout}); });
  std::filesystem::remove_all(folder);
  return 0;
}
