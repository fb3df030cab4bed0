// What the fuzzers do with a model, and which failures they accept.
#pragma once

#include <cstddef>
#include <cstdint>

#include <functional>
#include <span>

#include "treadle/treadle.h"

namespace treadle::fuzz {

using Bytes = std::span<const std::byte>;

// In seconds. A run that goes on long after it has hung past a cancel, which libFuzzer reports as a timeout.
inline constexpr double run_timeout = 0.05;

inline Bytes bytes_of(const uint8_t* data, size_t size) { return std::as_bytes(std::span(data, size)); }

// Treadle's own errors are the right answer to bad input. Any other exception escapes, and is a finding.
void accepting_errors(const std::function<void()>& work);

// Runs the model a few times on one session, with made-up inputs of changing shapes.
void exercise(const Model& model, uint32_t seed);

// The same for the same bytes, so that a finding can be run again.
uint32_t seed_of(Bytes bytes);

}  // namespace treadle::fuzz
