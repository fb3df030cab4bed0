// Split-KV decoding: threads share the chunks of the keys, and their partial results are merged afterwards.
#include <algorithm>

#include "base/arithmetic.h"
#include "engines/cpu/attention/attention_plan.h"

namespace treadle::cpu {
namespace {

// One task takes neighbouring heads of up to this many elements together, to read memory in long runs.
constexpr int64_t run_elements = 256;

// A KV cache comes from memory, which is fastest as several streams at once. These are loads, since a processor drops
// prefetches that come in a burst. `heads` lie side by side in each row.
void fetch(const KeyRun& run, int64_t begin, int64_t end, int64_t heads) {
  std::array<std::array<const std::byte*, chunk_keys>, 2> rows;
  for (const size_t side : {0, 1}) {
    (side == 0 ? run.keys : run.values)
        .for_each_stretch(begin, end, [&](const StridedRows& stretch, int64_t key, int64_t count) {
          for (int64_t row = 0; row < count; ++row) rows[side][key - begin + row] = stretch.row(row);
        });
  }
  const int64_t half = (end - begin + 1) / 2;
  const int64_t bytes = heads * std::min(run.keys.size, run.values.size) * run.keys.element_bytes();
  for (int64_t row = 0; row < half; ++row) {
    const int64_t later = std::min(row + half, end - begin - 1);
    const std::array streams{rows[0][row], rows[1][row], rows[0][later], rows[1][later]};
    for (int64_t byte = 0; byte < bytes; byte += buffer_alignment) {
#pragma GCC unroll 4
      for (const volatile std::byte* stream : streams) [[maybe_unused]]
        const std::byte touched = stream[byte];
    }
  }
}

// The shared workspace holds the partial results, as [batch, chunk, head, query].
class SplitKv {
 public:
  SplitKv(const AttentionArgs& args, const AttentionFunctions& functions, int threads)
      : args_(args),
        plan_(*args.plan),
        functions_(functions),
        row_size_(plan_.y.size + summary_size),
        // With one query for each head, the heads that share their keys are the queries of one block.
        block_heads_(plan_.y.length == 1 && plan_.k.group == plan_.v.group ? plan_.k.group : 1),
        task_heads_(block_heads_) {
    // A KV cache of a fixed length may be nearly empty.
    for (int64_t item = 0; item < plan_.y.batch; ++item) chunks_ = std::max(chunks_, chunks_of(item));
    const auto lie_side_by_side = [](const HeadRows& fresh, const HeadRows& past) {
      return past.length > 0 || fresh.head_stride == fresh.size;
    };
    if (plan_.k.group == plan_.v.group && lie_side_by_side(plan_.k, plan_.past_k) &&
        lie_side_by_side(plan_.v, plan_.past_v)) {
      const int64_t parts = divide_up(plan_.k.heads * std::max<int64_t>(plan_.k.size, 1), run_elements);
      // Few tasks would leave threads idle. But a small head alone is read at half the speed, so that is a last resort.
      const int64_t min_tasks = plan_.k.size < run_elements / 2 ? threads : int64_t{4} * threads;
      const bool has_enough_tasks = threads == 1 || plan_.y.batch * chunks_ * parts >= min_tasks;
      task_heads_ = (has_enough_tasks ? divide_up(plan_.k.heads, parts) : 1) * plan_.k.group;
    }
  }

  int64_t task_count() const { return plan_.y.batch * chunks_ * divide_up(plan_.y.heads, task_heads_); }
  int64_t task_elements() const { return chunk_keys * (plan_.k.size + plan_.v.size) * task_heads_ / block_heads_; }
  int64_t row_count() const { return plan_.y.batch * plan_.y.heads * plan_.y.length; }
  int64_t row_elements() const { return chunks_ * row_size_; }

  void run_task(int64_t task, float* workspace) const {
    const int64_t parts = divide_up(plan_.y.heads, task_heads_);
    const int64_t chunk = task % chunks_;
    const int64_t first = task / chunks_ % parts * task_heads_;
    const int64_t end = std::min(first + task_heads_, plan_.y.heads);
    const int64_t item = task / chunks_ / parts;
    for (int64_t head = first; head < end; head += block_heads_) {
      AttentionBlock block = args_.block(item, head, 0);
      if (chunk * chunk_keys >= block.keys) return;
      if (head == first) {
        const KeyRun& run = block.runs[plan_.past_k.length > 0 ? 0 : 1];
        fetch(run, std::max({run.begin, chunk * chunk_keys, block.first_read_key()}),
              std::min(run.end, (chunk + 1) * chunk_keys), divide_up(end - first, plan_.k.group));
      }
      block.output = partial(item, chunk, head, 0);
      block.output_stride = row_size_;
      if (block_heads_ > 1) {
        block.queries = block_heads_;
        block.q_stride = plan_.q.head_stride;
        block.mask_query_stride = plan_.mask.head_stride;
        block.position_step = 0;
      }
      functions_.attend_chunk(block, chunk, workspace);
    }
  }

  void merge_row(int64_t index, float* workspace) const {
    const int64_t query = index % plan_.y.length;
    const int64_t head = index / plan_.y.length % plan_.y.heads;
    const int64_t item = index / plan_.y.length / plan_.y.heads;
    if (!functions_.merge(args_.options_of(head), plan_.y.size, partial(item, 0, head, query), chunks_of(item),
                          plan_.y.heads * plan_.y.length * row_size_, args_.y + plan_.y.offset(item, head, query),
                          workspace)) {
      functions_.attend_carefully(args_.block(item, head, 0), query, workspace);
    }
  }

 private:
  int64_t chunks_of(int64_t item) const { return divide_up(args_.keys_of(item), chunk_keys); }

  float* partial(int64_t item, int64_t chunk, int64_t head, int64_t query) const {
    return args_.shared_workspace +
           (((item * chunks_ + chunk) * plan_.y.heads + head) * plan_.y.length + query) * row_size_;
  }

  const AttentionArgs& args_;
  const AttentionPlan& plan_;
  const AttentionFunctions& functions_;
  int64_t row_size_;
  // These count the heads of the queries.
  int64_t block_heads_;
  int64_t task_heads_;
  int64_t chunks_ = 1;
};

}  // namespace

Dim split_kv_workspace(Dim rows, Dim keys, Dim value_size) {
  return rows * ceil_div(keys, chunk_keys) * (value_size + summary_size) * sizeof(float);
}

void attend_split_kv(const AttentionArgs& args, const AttentionFunctions& functions, const Launch& launch) {
  const SplitKv split(args, functions, launch.threads().count());
  // This is about 2 us of reading keys and values from memory.
  constexpr int64_t min_elements = 1 << 13;
  const auto share = [&](int64_t count, int64_t elements, void (SplitKv::*work)(int64_t, float*) const) {
    launch.threads().run_ranges(count, divide_up(min_elements, elements), [&](int64_t begin, int64_t end, int thread) {
      auto* workspace = reinterpret_cast<float*>(launch.thread_workspace(args.thread_workspace, thread));
      for (int64_t index = begin; index < end; ++index) (split.*work)(index, workspace);
    });
  };
  share(split.task_count(), split.task_elements() + 1, &SplitKv::run_task);
  share(split.row_count(), split.row_elements(), &SplitKv::merge_row);
}

}  // namespace treadle::cpu
