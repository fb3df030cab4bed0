// The guaranteed bound: the arena's layout with each buffer at the top of its interval.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "plan/plan.h"

namespace treadle {
namespace {

// No machine has this much, so a larger bound says nothing.
constexpr int64_t largest_useful_bound = int64_t{1} << 56;

// A range on an input is the cure wherever one is missing, so that is named first.
std::string reason_for(const Buffer& buffer) {
  if (buffer.unsized != nullptr) {
    const Node* producer = buffer.unsized->producer();
    return producer != nullptr
               ? fmt::format("the rank of a result of {} is known only during a run", producer->describe())
               : fmt::format("the rank of input {} is not declared", quote(buffer.unsized->name));
  }
  const Expression* widest = nullptr;
  for (std::vector<Dim> open(buffer.sizes.begin(), buffer.sizes.end()); !open.empty();) {
    const std::vector<const Expression*> parts = expressions_in(std::exchange(open, {}));
    for (const Expression* part : parts) {
      if (part->symbol == nullptr || (widest != nullptr && part->range.max < widest->range.max)) continue;
      if (!part->is_late && part->range.max == Interval::highest) {
        return fmt::format("the dimension {} ({}) has no range", quote(part->symbol->name), part->symbol->source);
      }
      widest = part;
      if (part->symbol->at_most) open.push_back(*part->symbol->at_most);
    }
  }
  return widest != nullptr ? fmt::format("a size that comes from {} has no useful limit", widest->symbol->source)
                           : "a buffer is too large";
}

}  // namespace

std::optional<size_t> memory_bound(const Plan& plan, int threads, std::string& reason) {
  const auto top_of = [&](const Buffer& buffer) {
    int64_t top = 0;
    for (const Dim size : buffer.sizes) top = std::max(top, size.range().max);
    if (top < largest_useful_bound && buffer.unsized == nullptr) return round_up(top, buffer_alignment);
    if (reason.empty()) reason = reason_for(buffer);
    return int64_t{0};
  };
  std::vector<int64_t> ends(plan.buffers.size());
  std::vector<int64_t> arenas(plan.devices.size());
  for (const Index index : plan.arena_order) {
    const Buffer& buffer = plan.buffers[index];
    for (const Index lower : buffer.beneath) ends[index] = std::max(ends[index], ends[lower]);
    ends[index] = saturating_add(ends[index], top_of(buffer));
    arenas[buffer.space] = std::max(arenas[buffer.space], ends[index]);
  }
  int64_t total = 0;
  for (const int64_t arena : arenas) total = saturating_add(total, arena);
  for (const Block& block : plan.blocks) {
    int64_t top = 0;
    for (const Index index : block.buffers) top = std::max(top, top_of(plan.buffers[index]));
    total = saturating_add(total, saturating_multiply(top, block.is_per_thread ? threads : 1));
  }
  for (const Operand state : std::span(plan.inputs).last(plan.model.state.size())) {
    total = saturating_add(total, top_of(plan.buffers[state.buffer]));
  }
  return reason.empty() ? std::optional(static_cast<size_t>(total)) : std::nullopt;
}

}  // namespace treadle
