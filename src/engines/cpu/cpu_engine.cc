#include "engines/cpu/cpu_engine.h"

#include <algorithm>

#include "base/fail.h"
#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/gemm/layer_kernel.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/optimizer.h"
#include "treadle/extend/passes.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

// The first entry that accepts the node, or null and the reason.
const KernelEntry* find_kernel(const Node& node, Verdict& verdict) {
  const DType dtype = (node.input(0) != nullptr ? node.input(0) : node.output())->type.dtype;
  verdict = Verdict::no("no kernel for this operator and element type");
  for (const KernelEntry& entry : kernel_table()) {
    if (entry.op != node.op() || !entry.dtypes.contains(dtype)) continue;
    verdict = entry.check(node);
    if (verdict) return &entry;
  }
  return nullptr;
}

bool can_run_once_packed(const Node& node) { return is_layer(node) ? bool(check_layer(node)) : has_kernel_for(node); }

class CpuEngine : public Engine {
  EngineOptions default_options() const override { return {{"instruction_set", "best"}}; }

  void start(const EngineOptions& options) override {
    const std::string& wanted = options.at("instruction_set");
    std::vector<std::string> names;
    for (const InstructionSet set : supported_instruction_sets()) {
      set_ = set;
      if (wanted == "best" || wanted == name_of(set)) return;
      names.emplace_back(name_of(set));
    }
    fail<ModelError>("this machine cannot run the instruction set {}; it runs {}", quote(wanted), quote_all(names));
  }

  std::vector<StoreEntry> list_kernels() const override {
    constexpr int tuned_cost = 10;
    std::vector<StoreEntry> entries;
    for (const KernelEntry& kernel : kernel_table()) {
      const DTypeSet widened = kernel.dtypes.contains(DType::float32) ? DType::float16 | DType::bfloat16 : DTypeSet{};
      entries.push_back({kernel.op, kernel.dtypes | widened, tuned_cost});
    }
    return entries;
  }

  Verdict check(const Node& node) const override {
    Verdict verdict;
    if (find_kernel(node, verdict) != nullptr) return verdict;
    // The compiler makes the layers that lower precision itself, and the optimiser packs their weights.
    const bool will_be_packed = is_layer(node) && has_quantized_rows(node) && check_layer(node);
    return will_be_packed || has_kernel_once_widened(node) ? Verdict::yes() : verdict;
  }

  void optimize_partition(Graph& partition) const override {
    const LayerLimits layers{{max_epilogue_operands, max_epilogue_steps, can_be_chain_step}, can_run_once_packed};
    run_pass(partition, "widen_float16", widen_float16);
    run_pass(partition, "gather_one_hot_products", gather_one_hot_products);
    run_pass(partition, "index_whole_runs", index_whole_runs);
    run_pass(partition, "gather_shuffled_channels", gather_shuffled_channels);
    run_pass(partition, "convolve_phases_together", convolve_phases_together);
    run_pass(partition, "fold_quantization", [&](Graph& graph) { fold_quantization(graph, layers); });
    run_pass(partition, "sink_transposes", [](Graph& graph) { sink_transposes(graph, {has_kernel_for}); });
    run_pass(partition, "form_layers", [&](Graph& graph) { form_layers(graph, layers); });
    run_pass(partition, "join_projections", [&](Graph& graph) { join_projections(graph, layers); });
    run_pass(partition, "convolve_before_upsampling", convolve_before_upsampling);
    run_pass(partition, "fuse_epilogues", [&](Graph& graph) { fuse_epilogues(graph, layers); });
    run_pass(partition, "fuse_rows", pack_recurrent_weights);
    run_pass(partition, "pack_experts", pack_expert_weights);
    run_pass(partition, "fuse_sums_of_squares", fuse_sums_of_squares);
    run_pass(partition, "fuse_elements", fuse_elements);
    run_pass(partition, "choose_layouts", [](Graph& graph) { choose_layouts(graph, {has_kernel_for, packed_format}); });
    run_pass(partition, "share_tied_tables", share_tied_tables);
    run_pass(partition, "fuse_row_formulas", fuse_row_formulas);
  }

  std::shared_ptr<const Kernel> build(const Node& node) const override {
    Verdict verdict;
    const KernelEntry* entry = find_kernel(node, verdict);
    // A float16 or bfloat16 node that no rewrite has widened has no entry, and goes to the next engine.
    return entry != nullptr && entry->build != nullptr ? entry->build(node, set_) : nullptr;
  }

  InstructionSet set_ = InstructionSet::baseline;
};

}  // namespace

bool has_kernel_for(const Node& node) {
  Verdict verdict;
  return find_kernel(node, verdict) != nullptr;
}

}  // namespace treadle::cpu

std::shared_ptr<treadle::Engine> treadle::make_cpu_engine() { return std::make_shared<cpu::CpuEngine>(); }
