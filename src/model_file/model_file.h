// The `.trdl` file: a header, the structure as a FlatBuffer, and the aligned weights.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "graph/model_graph.h"

namespace treadle {

// The same model gives the same bytes. Constants are packed into their storage formats on the way.
SharedBytes write_model(const ModelGraph& model, std::span<const std::string> engines);

struct StoredModel {
  // Has no types yet. Its constants point into the file.
  ModelGraph model;
  std::vector<std::string> engines;
};

// Verifies a copy of the structure, and trusts nothing in it. `file` must be aligned as `allocate_bytes` aligns.
StoredModel read_model(const SharedBytes& file, bool check_weights, const Registry& registry);

// Whether the bytes start as a model file does.
bool is_model_file(std::span<const std::byte> bytes);

}  // namespace treadle
