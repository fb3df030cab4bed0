#include "model_file/header.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#include "model_file/model_file.h"

namespace treadle {

uint64_t checksum_of(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

bool is_model_file(std::span<const std::byte> bytes) {
  constexpr size_t letters = 4;
  return bytes.size() >= letters && std::memcmp(bytes.data(), FileHeader::expected_magic.data(), letters) == 0;
}

}  // namespace treadle
