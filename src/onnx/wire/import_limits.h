// What the importer refuses to exceed, so that a small file cannot exhaust the stack, the memory or the time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace treadle::onnx {

// Subgraphs and calls of functions, one inside another.
inline constexpr int max_nesting = 64;
// In all graphs, once functions are inlined.
inline constexpr int64_t max_nodes = 2'000'000;
// Of the names and attributes that inlining copies.
inline constexpr size_t max_inlined_bytes = size_t{1} << 28;
// Of all sparse tensors, once they are dense.
inline constexpr size_t max_densified_bytes = size_t{1} << 31;

// Both throw `LimitError`.
void require_nesting(int depth);
void require_node_count(int64_t count);

}  // namespace treadle::onnx
