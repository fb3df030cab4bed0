// Finds consecutive convolutions that may run depth-first, over bands of rows.
#include <algorithm>

#include "plan/stages.h"

namespace treadle {
namespace {

// The weights of a chain share the second-level cache with its bands.
constexpr size_t max_chain_weight_bytes = size_t{256} << 10;

class ChainFinder {
 public:
  explicit ChainFinder(Plan& plan) : plan_(plan), accesses_(plan.buffers.size()) {
    for (const Step& step : plan.steps)
      for_each_access(plan, step, [&](const Access& access) { ++accesses_[access.buffer]; });
    for (const Operand output : plan.outputs) ++accesses_[root_of(plan, output.buffer)];
  }

  void find_chains() {
    for (Index first = 0; first < plan_.steps.size();) {
      Index end = first + 1;
      size_t weights = has_bands(first) ? weight_bytes(first) : SIZE_MAX;
      // A chain ends where the image is narrowest, and has its widest image first.
      while (weights <= max_chain_weight_bytes && end - first < BandChain::max_steps && is_linked(end) &&
             !widens(end) && (weights += weight_bytes(end)) <= max_chain_weight_bytes) {
        ++end;
      }
      if (end - first > 1 && output_of(first).sizes[0].range().max >= BandChain::min_bytes) add_chain(first, end);
      first = end;
    }
  }

 private:
  const ShapeTask& task_of(Index position) const { return plan_.tasks[plan_.steps[position].end_task - 1]; }
  Buffer& output_of(Index position) const { return plan_.buffers[root_of(plan_, task_of(position).outputs[0].buffer)]; }

  bool has_bands(Index position) const {
    const Step& step = plan_.steps[position];
    if (step.kind != Step::Kind::launch || step.construct != none) return false;
    const auto* kernel = dynamic_cast<const BandKernel*>(step.task.kernel.get());
    return kernel != nullptr && kernel->has_bands(*step.node) &&
           std::all_of(plan_.tasks.begin() + step.first_task, plan_.tasks.begin() + step.end_task,
                       [](const ShapeTask& task) { return task.watched.empty() && !task.runs_rule; });
  }

  size_t weight_bytes(Index position) const {
    const Value& weights = *plan_.steps[position].node->input(1);
    return weights.is_constant() ? weights.constant().size() * size_of(weights.type.dtype) : max_chain_weight_bytes + 1;
  }

  // Whether a step's image is the result of the step before it, which nothing else reads.
  bool is_linked(Index position) const {
    if (position == plan_.steps.size() || !has_bands(position)) return false;
    const Value& image = *plan_.steps[position - 1].node->output();
    return plan_.steps[position].node->input(0) == &image && has_only_size(output_of(position - 1), image) &&
           output_of(position - 1).parts.empty() && accesses_[root_of(plan_, task_of(position).inputs[0].buffer)] == 2;
  }

  bool widens(Index position) const {
    const Node& node = *plan_.steps[position].node;
    const WindowSettings window(node.attributes);
    return node.output()->type.dim(1).range().max / window.stride(0) / window.stride(1) >
           node.input(0)->type.dim(1).range().min;
  }

  void add_chain(Index first, Index end) {
    BandChain chain{first, end};
    for (Index position = first; position < end; ++position) {
      Step& step = plan_.steps[position];
      step.is_chained = true;
      chain.kernels.push_back(dynamic_cast<const BandKernel*>(step.task.kernel.get()));
      // The last step writes while the others still read, and the first image holds the bands of all.
      for_each_access(plan_, step, [&](const Access& access) {
        if (position > first && access.writes) return;
        for (Index index = access.buffer; index != none; index = plan_.buffers[index].parent) {
          const bool is_later_link = position > first + 1 && &plan_.buffers[index] == &output_of(position - 1);
          if (!is_later_link) plan_.buffers[index].last = std::max(plan_.buffers[index].last, end - 1);
        }
      });
    }
    plan_.chains.push_back(std::move(chain));
  }

  Plan& plan_;
  std::vector<int> accesses_;
};

}  // namespace

void find_band_chains(Plan& plan) { ChainFinder(plan).find_chains(); }

}  // namespace treadle
