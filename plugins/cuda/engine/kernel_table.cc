#include "engine/kernel_table.h"

#include <algorithm>

namespace treadle::cuda {
namespace {

Verdict check_layouts(const Node& node, Layouts layouts) {
  if (layouts == Layouts::plain) return check_plain_formats(node);
  const auto is_permuted = [](const Value* value) {
    return value == nullptr || (value->format.inserted_axes.empty() && value->format.block_axis < 0);
  };
  const auto is_written = [&](const Value* value) {
    return layouts == Layouts::any_input ? value->format.is_plain() : is_permuted(value);
  };
  const bool fits = std::ranges::all_of(node.inputs(), is_permuted) && std::ranges::all_of(node.outputs(), is_written);
  return fits ? Verdict::yes() : check_plain_formats(node);
}

}  // namespace

const KernelTable& kernel_table() {
  static const KernelTable table = [] {
    KernelTable entries;
    for (const auto add : {add_chain_kernels, add_movement_kernels, add_indexing_kernels, add_line_kernels,
                           add_reduction_kernels, add_product_kernels, add_window_kernels, add_attention_kernel}) {
      add(entries);
    }
    return entries;
  }();
  return table;
}

Verdict check_operands(const Node& node) {
  for (const Values* values : {&node.inputs(), &node.outputs()}) {
    for (const Value* value : *values) {
      if (value == nullptr) continue;
      if (!value->type.has_rank) return Verdict::no("the rank of an operand is not known");
      if (value->type.rank() > most_axes)
        return Verdict::no("an operand has more than " + std::to_string(most_axes) + " axes");
    }
  }
  return Verdict::yes();
}

const KernelEntry* find_kernel(const Node& node, Verdict& verdict) {
  const auto entry = std::ranges::find(kernel_table(), node.op(), &KernelEntry::op);
  if (entry == kernel_table().end() || node.input(0) == nullptr || !entry->dtypes.contains(node.input(0)->type.dtype)) {
    verdict = Verdict::no("no kernel for this operator and element type");
    return nullptr;
  }
  verdict = check_operands(node);
  if (verdict) verdict = check_layouts(node, entry->layouts);
  if (verdict && entry->check != nullptr) verdict = entry->check(node);
  return verdict ? &*entry : nullptr;
}

const KernelEntry* find_kernel(const Node& node) {
  Verdict verdict;
  return find_kernel(node, verdict);
}

}  // namespace treadle::cuda
