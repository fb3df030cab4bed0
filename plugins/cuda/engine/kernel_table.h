// The table of the engine's kernels.
#pragma once

#include <string>
#include <vector>

#include "engine/kernel_parts.h"
#include "treadle/extend/engine.h"

namespace treadle::cuda {

inline constexpr DTypeSet real_types = DType::float32 | DType::float16 | DType::bfloat16;
inline constexpr DTypeSet whole_types = dtypes::indices | DType::int8 | DType::uint8 | DType::boolean;
// What the kernels compute with, and what they can move.
inline constexpr DTypeSet computed_types = real_types | whole_types;
inline constexpr DTypeSet moved_types = dtypes::convertible;

struct Precision {
  bool allows_tf32 = false;
};

// The storage formats that a kernel takes. "Any" means any order of the axes.
enum class Layouts : uint8_t {
  plain,
  any_input,    // and plain outputs
  any,          // so the outputs may follow the inputs
  convolution,  // any, and fastest with its weights and output channels last
};

struct KernelEntry {
  std::string op;
  // Of the first input.
  DTypeSet dtypes;
  KernelParts (*build)(const Node&, const Precision&);
  Layouts layouts = Layouts::plain;
  Verdict (*check)(const Node&) = nullptr;
};

using KernelTable = std::vector<KernelEntry>;

void add_chain_kernels(KernelTable& table);
void add_movement_kernels(KernelTable& table);
void add_indexing_kernels(KernelTable& table);
void add_line_kernels(KernelTable& table);
void add_reduction_kernels(KernelTable& table);
void add_product_kernels(KernelTable& table);
void add_window_kernels(KernelTable& table);
void add_attention_kernel(KernelTable& table);

const KernelTable& kernel_table();
// What every kernel asks of its operands.
Verdict check_operands(const Node& node);
// Null, with the reason in `verdict`, if no kernel takes the node.
const KernelEntry* find_kernel(const Node& node, Verdict& verdict);
const KernelEntry* find_kernel(const Node& node);

}  // namespace treadle::cuda
