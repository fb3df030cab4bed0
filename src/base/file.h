// Reading whole files, and replacing them atomically.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace treadle {

// Read-only bytes and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

// All of these throw `ModelError` with the path and the system's reason.
SharedBytes map_file(const std::filesystem::path& path);
SharedBytes read_file(const std::filesystem::path& path);
// Writes beside `path`, then renames: readers see the old file or the new one, and mappings of the old one stay valid.
void replace_file(const std::filesystem::path& path, std::span<const std::byte> bytes);

// An aligned copy.
SharedBytes copy_bytes(std::span<const std::byte> bytes);

}  // namespace treadle
