// When each buffer is touched, and how long it must keep its contents.
#include <algorithm>

#include "plan/stages.h"

namespace treadle {

Index root_of(const Plan& plan, Index buffer) {
  while (buffer != none && plan.buffers[buffer].kind == Buffer::Kind::merged) buffer = plan.buffers[buffer].parent;
  return buffer;
}

void merge_buffers(Plan& plan, Index buffer, Index target) {
  target = root_of(plan, target);
  Buffer& from = plan.buffers[root_of(plan, buffer)];
  Buffer& into = plan.buffers[target];
  for (const Dim size : from.sizes) {
    if (std::count(into.sizes.begin(), into.sizes.end(), size) == 0) into.sizes.push_back(size);
  }
  if (into.unsized == nullptr) into.unsized = from.unsized;
  into.first = std::min(into.first, from.first);
  into.last = std::max(into.last, from.last);
  from = {.kind = Buffer::Kind::merged, .space = from.space, .parent = target};
}

void for_each_access(const Plan& plan, const Step& step, const std::function<void(const Access&)>& visit) {
  const auto touch = [&](Operand operand, bool writes, bool by_host) {
    if (operand.buffer != none) visit({root_of(plan, operand.buffer), writes, by_host});
  };
  for (Index index = step.first_task; index < step.end_task; ++index) {
    const ShapeTask& task = plan.tasks[index];
    for (const Operand operand : task.watched) touch(operand, false, true);
    if (task.fills)
      std::for_each(task.outputs.begin(), task.outputs.end(), [&](Operand output) { touch(output, true, true); });
  }
  if (step.kind == Step::Kind::launch) {
    const ShapeTask& task = plan.tasks[step.end_task - 1];
    const std::shared_ptr<Device> device = step.engine->device();
    const auto is_by_host = [&](Operand operand) {
      return device == nullptr || operand.buffer == none || plan.devices[plan.buffers[operand.buffer].space] != device;
    };
    for (const Operand input : task.inputs) touch(input, false, is_by_host(input));
    for (const Operand output : task.outputs) touch(output, true, is_by_host(output));
  }
  touch(step.selector, false, true);
  if (step.kind == Step::Kind::enter) {
    touch(plan.constructs[step.construct].trip_count, false, true);
    touch(plan.constructs[step.construct].first_condition, false, true);
  }
  for (const Move& move : step.moves) {
    const bool is_queued = step.kind == Step::Kind::copy &&
                           (plan.buffers[move.from.buffer].space != host || plan.buffers[move.to.buffer].space != host);
    touch(move.from, false, !is_queued);
    touch(move.to, true, !is_queued);
  }
}

Index kept_until(const Plan& plan, const Buffer& buffer, Index position, Index within) {
  Index last = position;
  for (Index index = plan.steps[position].construct; index != none && index != within;
       index = plan.constructs[index].parent) {
    const Construct& loop = plan.constructs[index];
    const auto repeats = [&](Index step) {
      return (step >= loop.repeat && step <= loop.choose) || (step >= loop.pivot && step <= loop.next);
    };
    if (loop.exit != none && repeats(position) && !repeats(buffer.first)) last = loop.exit;
  }
  return last;
}

void find_lifetimes(Plan& plan) {
  const auto end = static_cast<Index>(plan.steps.size());
  for (Buffer& buffer : plan.buffers) buffer.first = buffer.last = none;
  std::vector<Index> earliest(plan.buffers.size(), end);
  for (Index position = 0; position < end; ++position) {
    const Step& step = plan.steps[position];
    for_each_access(plan, step, [&](const Access& access) {
      Buffer& buffer = plan.buffers[access.buffer];
      // A stacked output keeps the rows of earlier iterations, so it is alive from the loop's start.
      if (buffer.first == none)
        buffer.first = step.kind == Step::Kind::append ? plan.constructs[step.construct].repeat - 1 : position;
      const Index last = kept_until(plan, buffer, position);
      buffer.last = std::max(buffer.last, last);
      // What is kept for the next iteration must also outlast the loop's condition, which stands before the invariant
      // work.
      if (last > position)
        earliest[access.buffer] = std::min(earliest[access.buffer], plan.constructs[plan.steps[last].construct].repeat);
    });
  }
  for (size_t index = 0; index < plan.buffers.size(); ++index)
    plan.buffers[index].first = std::min(plan.buffers[index].first, earliest[index]);
  for (const Operand output : plan.outputs) plan.buffers[root_of(plan, output.buffer)].last = end;
  for (const Index task : plan.kept_tasks) {
    for (const Operand output : plan.tasks[task].outputs) {
      plan.buffers[output.buffer].first = none;
      plan.buffers[output.buffer].last = end;
    }
  }
}

}  // namespace treadle
