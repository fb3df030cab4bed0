// Attention cut into blocks of one head's queries.
#include <algorithm>

#include "base/arithmetic.h"
#include "engines/cpu/rows/attention_plan.h"

namespace treadle::cpu {
namespace {

void gather_rows(const float* rows, int64_t stride, int64_t count, int64_t size, float* room) {
  for (int64_t row = 0; row < count; ++row) std::copy_n(rows + row * stride, size, room + row * size);
}

// The queries [first, last) of one head.
void attend_head(const AttentionArgs& args, AttendFunction* attend, int64_t item, int64_t head, int64_t first,
                 int64_t last, float* workspace) {
  const std::array<KeySpan, 3> spans = args.spans(item);
  const int64_t keys = spans[0].count + spans[1].count + spans[2].count;
  AttentionBlock whole = args.block(item, head, first, spans[1]);
  // The rows of a packed operand lie pages apart and share few sets of the caches, which matters once they are read
  // again and again.
  const bool has_past = keys > spans[1].count;
  const bool is_reread = last - first > 2 * attention_block_queries;
  float* room = workspace + attention_workspace(keys, whole.size);
  const auto gather = [&](const float* AttentionBlock::* rows, int64_t AttentionBlock::* stride, int64_t size) {
    if (!has_past && !(is_reread && whole.*stride > size)) return;
    whole.*rows = room;
    whole.*stride = size;
    for (const KeySpan& span : spans) {
      const AttentionBlock part = args.block(item, head, first, span);
      gather_rows(part.*rows, part.*stride, span.count, size, room);
      room += span.count * size;
    }
  };
  gather(&AttentionBlock::k, &AttentionBlock::k_stride, whole.size);
  gather(&AttentionBlock::v, &AttentionBlock::v_stride, whole.value_size);

  for (int64_t query = first; query < last; query += attention_block_queries) {
    AttentionBlock block = args.block(item, head, query, {});
    block.k = whole.k;
    block.v = whole.v;
    block.k_stride = whole.k_stride;
    block.v_stride = whole.v_stride;
    block.keys = keys;
    block.queries = std::min(attention_block_queries, last - query);
    attend(block, workspace);
  }
}

}  // namespace

Dim workspace_by_queries(Dim keys, Dim size, Dim gathered_size) {
  return (attention_workspace(keys, size) + keys * gathered_size) * sizeof(float);
}

void attend_by_queries(const AttentionArgs& args, AttendFunction* attend, const Launch& launch) {
  const AttentionPlan& plan = *args.plan;
  const int64_t blocks = divide_up(plan.y.length, attention_block_queries);
  // About 2 us of multiply-adds. A block of few queries costs as much as one of eight.
  constexpr int64_t least_work = 1 << 16;
  const int64_t work = std::clamp<int64_t>(plan.y.length, 8, attention_block_queries) * (plan.block.keys + 8) *
                       (plan.k.size + plan.v.size);
  launch.threads().run_ranges(
      plan.y.batch * plan.y.heads * blocks, divide_up(least_work, work), [&](int64_t begin, int64_t end, int thread) {
        auto* workspace = reinterpret_cast<float*>(launch.thread_workspace(args.thread_workspace, thread));
        for (int64_t head = begin / blocks; head * blocks < end; ++head) {
          const int64_t first = std::max<int64_t>(begin - head * blocks, 0) * attention_block_queries;
          const int64_t last = std::min((end - head * blocks) * attention_block_queries, plan.y.length);
          attend_head(args, attend, head / plan.y.heads, head % plan.y.heads, first, last, workspace);
        }
      });
}

}  // namespace treadle::cpu
