// The table of the cpu engine's kernels, which drives its store, its builder and its choice of layouts.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engines/cpu/instruction_set.h"
#include "treadle/extend/engine.h"

namespace treadle::cpu {

// An operator may have several entries: the first that accepts a node runs it.
struct KernelEntry {
  std::string op;
  // Of the first input.
  DTypeSet dtypes = DType::float32;
  // Must refuse the storage formats that the kernel cannot take. At placement all are plain.
  Verdict (*check)(const Node&) = check_plain_formats;
  // Null for an operator that the optimiser always rewrites, or that is a view.
  std::shared_ptr<const Kernel> (*build)(const Node&, InstructionSet) = nullptr;
};

using KernelTable = std::vector<KernelEntry>;

// The `build` of a kernel class whose constructor takes the same arguments.
template <class Implementation>
std::shared_ptr<const Kernel> build_kernel(const Node& node, InstructionSet set) {
  return std::make_shared<Implementation>(node, set);
}

// One function for each family's folder.
void add_product_kernels(KernelTable& table);
void add_row_kernels(KernelTable& table);
void add_element_kernels(KernelTable& table);
void add_tree_kernels(KernelTable& table);

// Whether some entry accepts the node as it stands, formats included. The optimiser tries a format by asking this.
bool has_kernel_for(const Node& node);

}  // namespace treadle::cpu
