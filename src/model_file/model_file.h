// The `.trdl` file: a header, the structure as a FlatBuffer, and the aligned weights.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "graph/model_graph.h"
#include "model_file/model_bytes.h"

namespace treadle {

// The same model gives the same bytes. Constants are packed into their storage formats on the way.
SharedBytes write_model(const ModelGraph& model, std::span<const std::string> engines);

// These three give the bytes that `read_model` takes: read from a file, copied, or left where they are.
SharedBytes read_model_file(const InputFile& file, bool check_weights);
SharedBytes copy_model_file(std::span<const std::byte> bytes, bool check_weights);
SharedBytes share_model_file(const SharedBytes& file, bool check_weights);

// Writes the bytes of a model file atomically and durably. It replaces only another model file, or an empty one.
void save_model_file(const std::filesystem::path& path, std::span<const std::byte> bytes);

struct StoredModel {
  // The graph has no types yet. Its constants point into the file.
  ModelGraph model;
  std::vector<std::string> engines;
};

// Verifies a copy of the structure, and trusts nothing in it. `file` must be aligned as `allocate_bytes` aligns.
StoredModel read_model(ModelBytes& file, const Registry& registry);
StoredModel read_model(const SharedBytes& file, const Registry& registry);

// Whether the bytes start as a model file does.
bool is_model_file(std::span<const std::byte> bytes);

}  // namespace treadle
