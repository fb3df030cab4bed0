// The stages that build a plan, in their order.
#pragma once

#include <functional>

#include "plan/plan.h"

namespace treadle {

void find_paged_caches(Plan& plan, const KernelBindings& kernels);
// Makes the steps, with a buffer for each value.
void lower(Plan& plan, const KernelBindings& kernels);
// Lets values share a buffer where a step can write in place, or straight into a loop's carried value, a Concat or an
// output.
void share_buffers(Plan& plan);
// These two are the first parts of that, once the lifetimes are known.
void plan_column_views(Plan& plan);
void find_band_chains(Plan& plan);
// Spreads device work over streams, adds the waits between them, and keeps buffers alive until their work is known to
// be done.
void assign_streams(Plan& plan);
// Orders the buffers of the arena, and gives the others their blocks.
void plan_memory(Plan& plan);
// Lays out each launch's argument block.
void lay_out_arguments(Plan& plan);
// Each of these undoes one of the last two stages, so that it can run again.
void forget_memory_plan(Plan& plan);
void forget_arguments(Plan& plan);

struct Access {
  Index buffer;
  bool writes;
  // The host itself touches the data, so it cannot be left to a stream.
  bool by_host;
};

// Calls `visit` on each buffer that a step touches.
void for_each_access(const Plan& plan, const Step& step, const std::function<void(const Access&)>& visit);
// The last step until which a buffer that is read at `position` must be kept, since a loop may read it again. `within`,
// if given, is a loop whose repeating does not count.
Index kept_until(const Plan& plan, const Buffer& buffer, Index position, Index within = none);
// Sets each buffer's `first` and `last`.
void find_lifetimes(Plan& plan);
// The buffer that `buffer` has been merged into, or itself.
Index root_of(const Plan& plan, Index buffer);
// Whether a temporary holds only this value, whose size is known when a run starts.
bool has_only_size(const Buffer& buffer, const Value& value);
// Makes `buffer` an alias of `target`.
void merge_buffers(Plan& plan, Index buffer, Index target);

}  // namespace treadle
