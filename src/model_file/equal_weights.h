// Finding weights with equal bytes, without reading those that have no equal.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "base/hash.h"

namespace treadle {

// Weights whose samples are equal are compared whole. Only so many of them are kept for that, which bounds the work.
inline constexpr int64_t max_equal_samples = 16;

// A hash of the length and of a few cache lines, spread over the bytes.
inline uint64_t sample_hash(std::span<const std::byte> bytes) {
  constexpr size_t line = 64;
  constexpr size_t lines = 16;
  std::array<std::byte, line * lines> sample{};
  if (bytes.size() <= sample.size()) return xxh3_64(bytes);
  for (size_t index = 0; index < lines; ++index)
    std::copy_n(&bytes[(bytes.size() - line) * index / (lines - 1)], line, &sample[index * line]);
  return xxh3_64(sample) ^ bytes.size();
}

inline bool are_equal(std::span<const std::byte> bytes, const std::byte* other) {
  return bytes.empty() || bytes.data() == other || std::memcmp(bytes.data(), other, bytes.size()) == 0;
}

}  // namespace treadle
