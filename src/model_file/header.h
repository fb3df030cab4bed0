// The first bytes of a model file.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace treadle {

static_assert(std::endian::native == std::endian::little, "model files are little-endian and are used in place");

struct FileHeader {
  // The line ends show a transfer in text mode.
  static constexpr std::array<char, 8> expected_magic = {'T', 'R', 'D', 'L', '\r', '\n', '\x1a', '\n'};
  static constexpr uint64_t current_version = 1;

  std::array<char, 8> magic = expected_magic;
  uint64_t version = current_version;
  // The structure follows the header.
  uint64_t structure_bytes = 0;
  uint64_t structure_checksum = 0;
  // The weights run from here to the end of the file.
  uint64_t weights_offset = 0;
  uint64_t weights_bytes = 0;
  uint64_t weights_checksum = 0;
  uint64_t reserved = 0;
};
static_assert(sizeof(FileHeader) == 64);

// XXH3, 64 bits.
uint64_t checksum_of(std::span<const std::byte> bytes);

}  // namespace treadle
