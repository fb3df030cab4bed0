// Tree ensembles. A walk waits on one load after another, so several walks go side by side: of one tree over several
// samples or, where samples are few, of several trees over one. Each sample's leaves are added in the order of the
// trees.
#include <algorithm>
#include <bit>

#include "engines/cpu/kernel_table.h"
#include "engines/cpu/trees/fork_table.h"
#include "ops/classical/samples.h"

namespace treadle::cpu {
namespace {

// As many as leave their positions in registers.
constexpr int64_t lanes = 8;
// Samples that go through a tree while it is in the cache.
constexpr int64_t block_samples = 128;

using Positions = std::array<uint32_t, lanes>;

template <class T>
[[gnu::always_inline]] inline uint32_t take_step(const Fork<T>& fork, const T* sample) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const Bits sign = Bits{fork.feature & Fork<T>::negated} << (sizeof(T) * 8 - 32);
  const T value = std::bit_cast<T>(std::bit_cast<Bits>(sample[fork.feature & ~Fork<T>::negated]) ^ sign);
  return fork.next[value <= fork.threshold];
}

// Takes each lane to its leaf. Lane `i` reads the sample at `samples + i * stride`.
template <class T>
[[gnu::always_inline]] inline void walk_lanes(const Fork<T>* forks, uint32_t leaves, uint32_t depth, const T* samples,
                                              int64_t stride, Positions& positions) {
  // Shallow trees are mostly full, and asking whether all lanes have arrived would only cost a misprediction.
  constexpr uint32_t always_walked = 6;
  for (uint32_t step = 1; step <= depth; ++step) {
#pragma GCC unroll lanes
    for (int64_t lane = 0; lane < lanes; ++lane)
      positions[lane] = take_step(forks[positions[lane]], samples + lane * stride);
    if (step < always_walked) continue;
    uint32_t furthest = 0;
#pragma GCC unroll lanes
    for (const uint32_t position : positions) furthest = std::max(furthest, position);
    if (furthest < leaves) return;
  }
}

template <class T>
class TreeKernel : public Kernel {
 public:
  TreeKernel(const Node& node, InstructionSet /*set*/) : TreeKernel(node, read_forest(node)) {}

  std::string args_format() const override { return "{i0}{ws1}"; }
  WorkspaceBound workspace_bound() const override { return {.per_thread = workspace_bytes_}; }
  void tile(Tiling& tiling) const override { tiling.set_workspace(0, workspace_bytes_); }

  void launch(Launch& launch) const override {
    struct Args {
      const void* x;
      void* workspace;
    };
    const TensorView x = launch.input(0);
    const int64_t samples = sample_count(x);
    // Enough walks to be worth waking a thread for.
    constexpr int64_t least_walks = 2048;
    const int64_t grain = divide_up(least_walks / lanes, std::max<int64_t>(scoring_.tree_count, 1));
    launch.threads().run_ranges(divide_up(samples, lanes), grain, [&](int64_t begin, int64_t end, int thread) {
      auto* scores = reinterpret_cast<double*>(launch.thread_workspace(launch.args<Args>().workspace, thread));
      const int64_t last = std::min(end * lanes, samples);
      for (int64_t first = begin * lanes; first < last; first += block_samples) {
        const int64_t count = std::min(block_samples, last - first);
        score_block(x, first, count, scores);
        scoring_.finish(std::span(scores, count * scoring_.columns), first, launch);
      }
    });
  }

 private:
  TreeKernel(const Node& node, Forest forest)
      : table_(make_fork_table<T>(forest)),
        scoring_(std::move(forest.scoring)),
        leaves_(scoring_.leaf_starts.size() - 1),
        converts_(node.input(0)->type.dtype != dtype_of<T>()) {
    for (const Branch& branch : forest.branches) read_features_ = std::max<int64_t>(read_features_, branch.feature + 1);
    workspace_bytes_ =
        block_samples * (scoring_.columns * sizeof(double) + (converts_ ? read_features_ * sizeof(T) : 0));
    const auto& starts = scoring_.leaf_starts;
    const auto is_not_one = [](uint32_t start, uint32_t next) { return next != start + 1; };
    has_single_weights_ = std::ranges::adjacent_find(starts, is_not_one) == starts.end();
  }

  // Features of another type are converted into the workspace, after the scores.
  void score_block(const TensorView& x, int64_t first, int64_t count, double* scores) const {
    std::fill_n(scores, count * scoring_.columns, scoring_.initial_score());
    const size_t sample_bytes = x.dim(-1) * size_of(x.dtype);
    const std::byte* source = x.as<std::byte>() + first * sample_bytes;
    auto* converted = reinterpret_cast<T*>(scores + block_samples * scoring_.columns);
    for (int64_t sample = 0; converts_ && sample < count; ++sample) {
      convert_elements(x.dtype, source + sample * sample_bytes, dtype_of<T>(), converted + sample * read_features_,
                       read_features_);
    }
    const T* samples = converts_ ? converted : reinterpret_cast<const T*>(source);
    const int64_t stride = converts_ ? read_features_ : x.dim(-1);

    const int64_t grouped = count / lanes * lanes;
    if (grouped > 0) walk_across_samples(samples, stride, grouped, scores);
    for (int64_t sample = grouped; sample < count; ++sample) {
      walk_across_trees(samples + sample * stride, scores + sample * scoring_.columns);
    }
  }

  void walk_across_samples(const T* samples, int64_t stride, int64_t count, double* scores) const {
    std::array<uint32_t, block_samples> reached{};
    for (const TreeEntry tree : table_.trees) {
      for (int64_t first = 0; first < count; first += lanes) {
        Positions positions;
#pragma GCC unroll lanes
        for (uint32_t& position : positions) position = tree.fork;
        walk_lanes(table_.forks.data(), leaves_, tree.depth, samples + first * stride, stride, positions);
#pragma GCC unroll lanes
        for (int64_t lane = 0; lane < lanes; ++lane) reached[first + lane] = positions[lane];
      }
      add_leaves(std::span(reached).first(count), scores, scoring_.columns);
    }
  }

  void walk_across_trees(const T* sample, double* scores) const {
    for (int64_t first = 0; first < scoring_.tree_count; first += lanes) {
      const int64_t count = std::min(lanes, scoring_.tree_count - first);
      Positions positions;
      uint32_t depth = 0;
#pragma GCC unroll lanes
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const TreeEntry tree = table_.trees[first + std::min(lane, count - 1)];
        positions[lane] = tree.fork;
        depth = std::max(depth, tree.depth);
      }
      walk_lanes(table_.forks.data(), leaves_, depth, sample, 0, positions);
      const Positions reached = positions;
      add_leaves(std::span(reached).first(count), scores, 0);
    }
  }

  // Leaf `i` adds to the scores at `scores + i * stride`.
  void add_leaves(std::span<const uint32_t> leaves, double* scores, int64_t stride) const {
    const LeafWeight* weights = scoring_.weights.data();
    const uint32_t* starts = scoring_.leaf_starts.data();
    const bool is_sum = scoring_.aggregation == Aggregation::sum || scoring_.aggregation == Aggregation::average;
    for (const uint32_t leaf : leaves) {
      if (!is_sum) {
        scoring_.add_leaf(leaf, scores);
      } else if (has_single_weights_) {
        scores[weights[leaf].column] += weights[leaf].weight;
      } else {
        for (uint32_t index = starts[leaf]; index < starts[leaf + 1]; ++index)
          scores[weights[index].column] += weights[index].weight;
      }
      scores += stride;
    }
  }

  ForkTable<T> table_;
  ForestScoring scoring_;
  uint32_t leaves_;
  bool converts_;
  // A leaf reads feature 0.
  int64_t read_features_ = 1;
  size_t workspace_bytes_ = 0;
  bool has_single_weights_ = false;
};

}  // namespace

void add_tree_kernels(KernelTable& table) {
  for (const char* op :
       {"ai.onnx.ml.TreeEnsemble", "ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsembleClassifier"}) {
    table.push_back({.op = op, .dtypes = DType::float64, .build = build_kernel<TreeKernel<double>>});
    table.push_back({.op = op, .dtypes = feature_dtypes, .build = build_kernel<TreeKernel<float>>});
  }
}

}  // namespace treadle::cpu
