// Real models, which a test skips where they cannot be had.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "treadle/run_options.h"

namespace treadle::support {

// The link in the build folder that `link_minilm.py` makes where there is a network.
std::optional<std::filesystem::path> minilm_path();
Tensors minilm_inputs(int64_t batch, int64_t length);

// From `TREADLE_SHARED`, or `../shared`.
std::optional<std::filesystem::path> silero_path();
Tensors silero_inputs(int64_t batch, int64_t sample_rate);

}  // namespace treadle::support
