#include "engines/cpu/rows/attention_plan.h"

#include <algorithm>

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

AttentionBlock AttentionArgs::block(int64_t item, int64_t head, int64_t query, const KeySpan& span) const {
  AttentionBlock block = plan->block;
  const HeadRows& keys = span.is_past ? plan->past_k : plan->k;
  const HeadRows& values = span.is_past ? plan->past_v : plan->v;
  block.keys = span.count;
  if (span.count > 0) {
    block.k = (span.is_past ? past_k : k) + keys.offset(item, head, span.first_row);
    block.v = (span.is_past ? past_v : v) + values.offset(item, head, span.first_row);
  }
  block.k_stride = keys.row_stride;
  block.v_stride = values.row_stride;
  block.q = q + plan->q.offset(item, head, query);
  block.output = y + plan->y.offset(item, head, query);
  const int64_t position = first_position != nullptr ? first_position[item * plan->position_stride] : 0;
  block.position = saturating_add(position, query - span.begin);
  if (mask != nullptr) {
    const int64_t offset = plan->mask.offset(item, head, query) + span.begin * block.mask_key_stride;
    block.mask = mask + offset * (block.options.mask_is_boolean ? 1 : sizeof(float));
  }
  return block;
}

}  // namespace treadle::cpu
