#include "runtime/needed_work.h"

#include <algorithm>

#include "base/fail.h"

namespace treadle {

NeededWork::NeededWork(const Plan& plan)
    : plan_(plan),
      is_wanted_(plan.model.returned_count(), true),
      is_asked_(is_wanted_),
      is_kept_(plan.tasks.size()),
      values_(plan.shapes.size()),
      buffers_(plan.buffers.size(), true),
      tasks_(plan.tasks.size(), true),
      steps_(plan.steps.size(), true) {}

void NeededWork::want_outputs(std::optional<std::span<const size_t>> positions, std::span<const Tensor> given) {
  if (!positions && wants_all_) return;
  for (size_t index = 0; index < given.size(); ++index) is_asked_[index] = !positions || given[index];
  for (const size_t position : positions.value_or(std::span<const size_t>())) {
    if (position >= given.size())
      fail<InputError>("the model has {} outputs, but the one at position {} is wanted", given.size(), position);
    is_asked_[position] = true;
  }
  wants_all_ = !positions;
  is_stale_ = is_stale_ || is_asked_ != is_wanted_;
  is_wanted_.swap(is_asked_);
}

void NeededWork::set_kept(Index task, bool is_kept) {
  is_stale_ = is_stale_ || is_kept_[task] != is_kept;
  is_kept_[task] = is_kept;
}

void NeededWork::use(Index buffer) {
  for (; buffer != none; buffer = plan_.buffers[buffer].parent) buffers_[buffer] = true;
}

void NeededWork::read(Operand operand) {
  if (operand) values_[operand.shape] = true;
  use(operand.buffer);
}

bool NeededWork::is_needed(const Construct& construct) const {
  return !construct.is_pure || std::ranges::any_of(construct.results, [&](Index slot) { return values_[slot]; });
}

// A branch or a body runs whole, since not all of its results have a step that reads them.
bool NeededWork::decide_task(Index index, bool is_in_needed_construct) {
  const ShapeTask& task = plan_.tasks[index];
  const bool is_nested = task.node->graph().owner() != nullptr;
  if (is_kept_[index] || (is_nested && !is_in_needed_construct)) return false;
  const bool is_read = std::ranges::any_of(task.outputs, [&](Operand output) { return values_[output.shape]; });
  if (!is_read && task.recurrence != Recurrence::always && (!is_nested || task.recurrence == Recurrence::on_demand))
    return false;
  for (const Operand input : task.inputs) read(input);
  for (const Operand input : task.watched) read(input);
  for (const Operand output : task.outputs) use(output.buffer);
  return true;
}

bool NeededWork::decide_step(const Step& step, bool is_in_needed_construct) {
  if (step.construct != none && !is_in_needed_construct) return false;
  if (step.kind == Step::Kind::launch || step.kind == Step::Kind::shapes)
    return step.node == nullptr || decide_task(step.end_task - 1, is_in_needed_construct);
  // A copy also serves the views of its value.
  if (step.kind == Step::Kind::copy && step.construct == none && !buffers_[step.moves[0].to.buffer]) return false;
  read(step.selector);
  for (const Move& move : step.moves) {
    read(move.from);
    use(move.to.buffer);
  }
  if (step.kind == Step::Kind::enter) {
    read(plan_.constructs[step.construct].trip_count);
    read(plan_.constructs[step.construct].first_condition);
  }
  return true;
}

bool NeededWork::update() {
  if (!std::exchange(is_stale_, false)) return false;
  std::fill(values_.begin(), values_.end(), false);
  std::fill(buffers_.begin(), buffers_.end(), false);
  for (size_t index = 0; index < plan_.outputs.size(); ++index) {
    if (index >= is_wanted_.size() || is_wanted_[index]) read(plan_.outputs[index]);
  }
  bool is_in_needed_construct = false;
  for (auto position = static_cast<Index>(plan_.steps.size()); position-- > 0;) {
    const Step& step = plan_.steps[position];
    const bool ends_construct = step.kind == Step::Kind::join || step.kind == Step::Kind::exit;
    if (ends_construct && plan_.constructs[step.construct].parent == none)
      is_in_needed_construct = is_needed(plan_.constructs[step.construct]);
    steps_[position] = decide_step(step, is_in_needed_construct);
    for (Index task = step.end_task; task-- > step.first_task;)
      tasks_[task] = decide_task(task, is_in_needed_construct);
  }
  return true;
}

}  // namespace treadle
