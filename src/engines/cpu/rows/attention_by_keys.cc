// Attention cut into pieces of the keys. Each piece has a softmax of its own, and the pieces' outputs are then weighed
// against each other. The cuts do not depend on the number of threads.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "engines/cpu/rows/attention_plan.h"

namespace treadle::cpu {
namespace {

// Each of a cache's three spans may end in a short piece.
constexpr int64_t spare_pieces = 2;

// The workspace is [batch, piece, head, query], each a row of output and then its summary.
class Pieces {
 public:
  explicit Pieces(const AttentionArgs& args)
      : args_(args),
        plan_(*args.plan),
        count_(divide_up(plan_.block.keys, attention_piece_keys) + (args.past_k != nullptr ? spare_pieces : 0)),
        row_size_(plan_.y.size + summary_size),
        // With one query for each head, the heads that share their keys are the queries of one block.
        group_(plan_.y.length == 1 && plan_.k.group == plan_.v.group && plan_.k.group <= attention_block_queries
                   ? plan_.k.group
                   : 1) {}

  int64_t task_count() const { return plan_.y.batch * count_ * plan_.y.heads / group_; }
  int64_t row_count() const { return plan_.y.batch * plan_.y.heads * plan_.y.length; }
  int64_t count() const { return count_; }

  // Heads change fastest, since those of one position are neighbours in a cache.
  void attend_piece(int64_t task, const AttentionFunctions& functions, float* workspace) const {
    const int64_t head = task * group_ % plan_.y.heads;
    const int64_t piece = task * group_ / plan_.y.heads % count_;
    const int64_t item = task * group_ / plan_.y.heads / count_;
    const KeySpan span = span_of(item, piece);
    AttentionBlock block = args_.block(item, head, 0, span.begin);
    args_.supply(block, item, head, {&span, 1}, /*is_reread=*/false, functions, workspace);
    block.options.zero_rows = block.options.zero_rows == ZeroRows::nan ? ZeroRows::nan : ZeroRows::masked;
    block.output = row(item, piece, head, 0);
    block.output_stride = row_size_;
    block.summarizes = true;
    block.queries = plan_.y.length;
    if (group_ > 1) {
      block.queries = group_;
      block.q_stride = plan_.q.head_stride;
      block.mask_query_stride = plan_.mask.head_stride;
      block.position_step = 0;
    }
    if (block.keys > 0) return functions.attend(block, workspace);
    for (int64_t query = 0; query < block.queries; ++query) {
      float* output = std::fill_n(block.output + query * row_size_, plan_.y.size, 0.0F);
      output[0] = lowest_peak;
      output[1] = 0;
    }
  }

  void merge_row(int64_t index) const {
    const int64_t query = index % plan_.y.length;
    const int64_t head = index / plan_.y.length % plan_.y.heads;
    const int64_t item = index / plan_.y.length / plan_.y.heads;
    const int64_t size = plan_.y.size;
    float largest = lowest_peak;
    for (int64_t piece = 0; piece < count_; ++piece) largest = std::max(largest, row(item, piece, head, query)[size]);
    float* output = args_.y + plan_.y.offset(item, head, query);
    std::fill_n(output, size, 0.0F);
    float total = 0;
    for (int64_t piece = 0; piece < count_; ++piece) {
      float* part = row(item, piece, head, query);
      part[size] = part[size + 1] * std::exp(part[size] - largest);
      total += part[size];
    }
    const bool is_zeroed = zeroes_row(plan_.block.options, total);
    for (int64_t piece = 0; piece < count_; ++piece) {
      const float* part = row(item, piece, head, query);
      const float share = is_zeroed ? 0 : part[size] / total;
      for (int64_t column = 0; column < size; ++column) output[column] += share * part[column];
    }
  }

 private:
  float* row(int64_t item, int64_t piece, int64_t head, int64_t query) const {
    return args_.shared_workspace +
           (((item * count_ + piece) * plan_.y.heads + head) * plan_.y.length + query) * row_size_;
  }

  KeySpan span_of(int64_t item, int64_t piece) const {
    for (const KeySpan& span : args_.spans(item)) {
      const int64_t skipped = piece * attention_piece_keys;
      if (skipped < span.count) {
        return {span.begin + skipped, span.first_row + skipped, std::min(attention_piece_keys, span.count - skipped),
                span.is_past};
      }
      piece -= divide_up(span.count, attention_piece_keys);
    }
    return {};
  }

  const AttentionArgs& args_;
  const AttentionPlan& plan_;
  int64_t count_;
  int64_t row_size_;
  int64_t group_;
};

}  // namespace

Dim workspace_by_keys(Dim rows, Dim keys, Dim value_size) {
  return rows * (ceil_div(keys, attention_piece_keys) + spare_pieces) * (value_size + summary_size) * sizeof(float);
}

void attend_by_keys(const AttentionArgs& args, const AttentionFunctions& functions, const Launch& launch) {
  const Pieces pieces(args);
  const AttentionPlan& plan = *args.plan;
  // About 2 us of reading keys and values from memory.
  constexpr int64_t least_elements = 1 << 13;
  const int64_t elements = std::min(plan.block.keys, attention_piece_keys) * (plan.k.size + plan.v.size) + 1;
  launch.threads().run_ranges(
      pieces.task_count(), divide_up(least_elements, elements), [&](int64_t begin, int64_t end, int thread) {
        auto* workspace = reinterpret_cast<float*>(launch.thread_workspace(args.thread_workspace, thread));
        for (int64_t task = begin; task < end; ++task) pieces.attend_piece(task, functions, workspace);
      });
  launch.threads().run_ranges(pieces.row_count(), divide_up(least_elements, pieces.count() * plan.y.size + 1),
                              [&](int64_t begin, int64_t end, int /*thread*/) {
                                for (int64_t index = begin; index < end; ++index) pieces.merge_row(index);
                              });
}

}  // namespace treadle::cpu
