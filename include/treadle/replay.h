// Running a failed kernel again from its exception dump, without the model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "treadle/registry.h"
#include "treadle/tensor.h"

namespace treadle {

struct ReplayOptions {
  // By default, the engine and the number of threads with which it failed.
  std::string engine = {};
  int threads = 0;
  // In seconds.
  std::optional<double> timeout = {};
  Registry registry = {};
};

struct Replay {
  // As in `node "pick" (Gather), in Loop "decode" iteration 3`.
  std::string place;
  // What the kernel said when the dump was written, and where it ran.
  std::string recorded_error;
  std::string recorded_engine;
  // The same for this time. The error is empty if the kernel succeeded.
  std::string error;
  std::string engine;
  // Those of a kernel that succeeded.
  std::vector<Tensor> outputs;
};

// `dump` is a folder that `SessionOptions::exception_dump` led to. It is not trusted: a damaged or incomplete one is a
// `ModelError`, and so is an engine that cannot run the node.
Replay replay(const std::filesystem::path& dump, const ReplayOptions& options = {});

}  // namespace treadle
