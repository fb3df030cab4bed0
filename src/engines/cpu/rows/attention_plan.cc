#include "engines/cpu/rows/attention_plan.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace treadle::cpu {

std::array<KeySpan, 3> AttentionArgs::spans(int64_t item) const {
  const int64_t all = plan->block.keys;
  const int64_t past = plan->past_k.length;
  const int64_t fresh = plan->k.length;
  const int64_t keys = key_count != nullptr ? std::clamp<int64_t>(key_count[item * plan->count_stride], 0, all) : all;
  const int64_t start = write_position != nullptr ? write_position[item * plan->write_stride] : past;
  if (start < 0 || start > all - fresh) {
    fail<KernelError>("cannot write {} positions at index {} of a cache of length {}", fresh, start, all);
  }
  const int64_t end = start + fresh;
  if (keys > std::max(past, end))
    fail<KernelError>("it reads {} keys of a cache that holds {}", keys, std::max(past, end));
  return {{{0, 0, std::min(start, keys), true},
           {start, 0, std::clamp<int64_t>(keys - start, 0, fresh), false},
           {end, end, std::max<int64_t>(keys - end, 0), true}}};
}

AttentionBlock AttentionArgs::block(int64_t item, int64_t head, int64_t query, int64_t key) const {
  AttentionBlock block = plan->block;
  block.q = q + plan->q.offset(item, head, query);
  block.output = y + plan->y.offset(item, head, query);
  const int64_t position = first_position != nullptr ? first_position[item * plan->position_stride] : 0;
  block.position = saturating_add(position, query - key);
  if (mask != nullptr) {
    const int64_t offset = plan->mask.offset(item, head, query) + key * block.mask_key_stride;
    block.mask = mask + offset * (block.options.mask_is_boolean ? 1 : sizeof(float));
  }
  return block;
}

void AttentionArgs::supply(AttentionBlock& block, int64_t item, int64_t head, std::span<const KeySpan> spans,
                           bool is_reread, const AttentionFunctions& functions, float* workspace) const {
  block.keys = 0;
  for (const KeySpan& span : spans) block.keys += span.count;
  float* room = workspace + attention_workspace(block.keys, block.size, block.value_size);
  const auto locate = [&](const float* fresh, const HeadRows& fresh_rows, const std::byte* past,
                          const HeadRows& past_rows) {
    const std::pair<const float*, int64_t> gathered{room, fresh_rows.size};
    for (const KeySpan& span : spans) {
      if (span.count == 0) continue;
      const HeadRows& layout = span.is_past ? past_rows : fresh_rows;
      const bool is_float16 = span.is_past && plan->has_float16_past;
      const std::byte* start = span.is_past ? past : reinterpret_cast<const std::byte*>(fresh);
      start += layout.offset(item, head, span.first_row) * (is_float16 ? sizeof(uint16_t) : sizeof(float));
      if (span.count == block.keys && !is_float16 && !(is_reread && layout.row_stride > layout.size)) {
        return std::pair{reinterpret_cast<const float*>(start), layout.row_stride};
      }
      functions.gather({start, is_float16, layout.row_stride, span.count, layout.size}, room);
      room += span.count * layout.size;
    }
    return gathered;
  };
  std::tie(block.k, block.k_stride) = locate(k, plan->k, past_k, plan->past_k);
  std::tie(block.v, block.v_stride) = locate(v, plan->v, past_v, plan->past_v);
}

}  // namespace treadle::cpu
