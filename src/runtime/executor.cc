// The loop over the steps, and what ends it early.
#include "runtime/executor.h"

#include <algorithm>

#include "base/fail.h"
#include "base/platform/clock.h"
#include "plan/memory_bound.h"
#include "runtime/dense_operands.h"
#include "runtime/probe.h"

namespace treadle {
namespace {

constexpr double poll_interval = 0.05;

// Under a tight limit, what one run has kept could take the room that another needs.
bool has_room_to_keep(const Plan& plan, int threads, std::optional<size_t> limit) {
  if (!limit) return true;
  size_t bytes = 0;
  for (const Index task : plan.kept_tasks) {
    for (const Operand output : plan.tasks[task].outputs)
      bytes += static_cast<size_t>(plan.blocks[plan.buffers[output.buffer].block].bound);
  }
  if (bytes <= *limit / 4) return true;
  const MemoryBound bound = memory_bound(plan, threads);
  return bound.unbounded_reason.empty() && bound.total <= *limit;
}

}  // namespace

// Holds the session for one call.
class Executor::Turn {
 public:
  explicit Turn(Executor& executor) : activity_(executor.activity_) {
    Activity expected = Activity::idle;
    if (!activity_.compare_exchange_strong(expected, Activity::running, std::memory_order_acquire)) {
      fail<InputError>("the session is in use by another call; give each thread its own Session, or use Model.run");
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { activity_.store(Activity::idle, std::memory_order_release); }

 private:
  std::atomic<Activity>& activity_;
};

Executor::StepState::StepState(Executor& executor, const Step& step, int threads)
    : kernel(step.task.kernel.get()), kind(step.kind), executor_(&executor), step_(&step) {
  args_ = executor.memory_.args(step.args);
  threads_ = Threads(threads, this);
  is_always_dirty = !step.awaited_streams.empty() || !step.awaited_events.empty();
  for (Index task = step.first_task; task < step.end_task; ++task) {
    is_always_dirty = is_always_dirty || !executor.plan_.tasks[task].watched.empty();
  }
}

Executor::Executor(std::shared_ptr<const Plan> plan, int threads, std::optional<size_t> memory_limit)
    : owner_(std::move(plan)),
      plan_(*owner_),
      streams_(plan_),
      memory_(plan_, streams_, memory_limit),
      state_(plan_, memory_, streams_),
      device_tensors_(plan_, streams_),
      keeps_results_(has_room_to_keep(plan_, threads, memory_limit)),
      values_(plan_.expression_count()),
      shapes_(plan_.shapes.size()),
      tasks_(plan_.tasks.size()),
      constructs_(plan_.constructs.size()) {
  for (const Resource& queue : plan_.queues) queues_.push_back(std::make_shared<Queue>(queue.depth));
  steps_.reserve(plan_.steps.size());
  for (const Step& step : plan_.steps) steps_.emplace_back(*this, step, threads);
  for (Index fork = 0; fork < plan_.forks.size(); ++fork) steps_[plan_.forks[fork].first].fork = fork;
  for (Index chain = 0; chain < plan_.chains.size(); ++chain) steps_[plan_.chains[chain].first].chain = chain;
  // Constants and a Loop's own parameters have no step that would give them a shape.
  Shape shape;
  for (Index slot = 0; slot < shapes_.size(); ++slot) {
    const Value& value = *plan_.shapes[slot].value;
    if (value.producer() != nullptr || !value.type.is_static() ||
        (value.graph().owner() == nullptr && !value.is_constant()))
      continue;
    evaluate_shape(value.type, nullptr, shape);
    set_shape({slot, none, value.type.dtype}, shape);
  }
  for (auto output = plan_.outputs.begin();
       output != plan_.outputs.begin() + static_cast<ptrdiff_t>(plan_.model.returned_count()); ++output) {
    const auto shares_buffer = [&](Operand earlier) { return earlier.buffer == output->buffer; };
    const Type& type = plan_.shapes[output->shape].value->type;
    const auto is_late = [](Dim dim) { return !dim.is_constant() && dim.expression()->is_late; };
    const bool is_early = type.has_rank && std::none_of(type.shape.begin(), type.shape.end(), is_late);
    const bool is_claimed = std::any_of(plan_.outputs.begin(), output, [&](const Operand& earlier) {
      return shares_buffer(earlier) && direct_outputs_[&earlier - plan_.outputs.data()].has_value();
    });
    direct_outputs_.emplace_back();
    if (plan_.buffers[output->buffer].kind == Buffer::Kind::output && is_early && !is_claimed)
      direct_outputs_.back().emplace();
  }
}

Executor::~Executor() {
  streams_.drain();
  for (const std::shared_ptr<Queue>& queue : queues_) queue->close();
}

void Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options) {
  const Turn turn(*this);
  options_ = &options;
  if (options.timeout) {
    if (!(*options.timeout >= 0)) fail<InputError>("the timeout must be a number of seconds, not {}", *options.timeout);
    deadline_ = coarse_seconds() + *options.timeout;
  }
  next_poll_ = 0;
  position_ = none;
  busy_node_ = nullptr;
  memory_.start_run();
  try {
    inputs = device_tensors_.take(inputs, outputs, options.keep_on_device);
    take_inputs(inputs);
    choose_work(outputs);
    offer_outputs(inputs, outputs);
    if (options.observer != nullptr) {
      run_observed();
    } else {
      run_steps<false>();
    }
    position_ = none;
    hand_over_outputs(outputs);
    device_tensors_.hand_over(outputs, needed_);
    commit_state();
    drop_unwanted(outputs);
    if (!keeps_results_) drop_kept_results();
    end_run(outputs);
  } catch (...) {
    streams_.drain();
    state_.roll_back();
    drop_kept_results();
    end_run(outputs);
    // A failed allocation may have taken a workspace from steps that count as ready.
    forget_shapes();
    rethrow_explained();
  }
}

void Executor::run_on(std::span<Sequence* const> sequences, int64_t count, std::span<const Tensor> inputs,
                      std::span<Tensor> outputs, const std::function<void()>& finish) {
  state_.advance(sequences, count, [&] {
    run(inputs, outputs, {});
    finish();
  });
}

void Executor::choose_work(std::span<const Tensor> outputs) {
  if (outputs.size() != direct_outputs_.size())
    fail<InputError>("the model has {} outputs, but {} are given", direct_outputs_.size(), outputs.size());
  needed_.want_outputs(options_->output_positions, outputs);
  // A failure or a release of memory makes all tasks dirty, so a clean one has run and its results are there.
  for (const Index task : plan_.kept_tasks) needed_.set_kept(task, !tasks_[task].is_dirty);
  if (!needed_.update()) return;
  for (Index position = 0; position < steps_.size(); ++position) {
    steps_[position].is_skipped = !needed_.has_step(position);
    // Its tasks may have been skipped while their shapes changed.
    steps_[position].is_dirty = true;
  }
}

void Executor::drop_kept_results() {
  for (const Index task : plan_.kept_tasks) {
    for (const Operand output : plan_.tasks[task].outputs) memory_.release(output.buffer);
    tasks_[task].is_dirty = steps_[plan_.tasks[task].step].is_dirty = true;
  }
}

void Executor::end_run(std::span<Tensor> outputs) noexcept {
  device_tensors_.restore(outputs);
  strings_.clear();
  output_pool_.end_run();
  memory_.end_run();
}

void Executor::rethrow_explained() const {
  try {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    if (position_ == none && busy_node_ == nullptr) throw;
    fail_in_step(error, position_);
  } catch (const std::bad_alloc&) {
    fail<LimitError>(ErrorCode::out_of_memory, "out of memory");
  } catch (const std::length_error&) {
    fail<LimitError>(ErrorCode::out_of_memory, "out of memory");
  }
}

template <class Notify>
void Executor::show(StepEvent event, const Notify& notify) const {
  if (event.operands == nullptr || plan_.steps[event.index].pitches.empty()) return notify(event);
  const DenseOperands operands(*event.operands, plan_.steps[event.index].pitches);
  event.operands = &operands;
  notify(event);
  operands.write_back();
}

template <bool IsObserved>
void Executor::run_steps() {
  const auto end = static_cast<Index>(steps_.size());
  const Probe probe(*this);
  const bool has_deadline = options_->timeout.has_value();
  for (Index position = 0; position < end;) {
    position_ = position;
    StepState& state = steps_[position];
    // An observer sees one step at a time.
    if (!IsObserved && state.fork != none && run_fork(plan_.forks[state.fork])) {
      position = plan_.forks[state.fork].end;
      continue;
    }
    if (!IsObserved && state.chain != none && !state.is_skipped && run_bands(plan_.chains[state.chain])) {
      position = plan_.chains[state.chain].end;
      continue;
    }
    if (state.is_dirty) prepare(position);
    if (state.is_skipped) {
      launch(position++);
      continue;
    }
    StepEvent event;
    if constexpr (IsObserved) {
      event = probe.event();
      show(event, [&](const StepEvent& shown) { options_->observer->before(shown); });
    }
    if (state.is_plain_launch) {
      state.kernel->launch(state);
      ++position;
    } else if (state.kind == Step::Kind::launch) {
      launch(position++);
    } else {
      position = run_control(position);
    }
    if constexpr (IsObserved) {
      const Index construct = plan_.steps[position_].construct;
      if (state.kind >= Step::Kind::condition && state.kind <= Step::Kind::pivot)
        event.choice = constructs_[construct].choice;
      if (state.kind == Step::Kind::next) event.choice = constructs_[construct].iteration;
      show(event, [&](const StepEvent& shown) { options_->observer->after(shown); });
    }
    if (has_deadline || activity_.load(std::memory_order_relaxed) == Activity::cancelled) check_interruption();
  }
}

void Executor::run_observed() {
  const Probe probe(*this);
  options_->observer->started(probe);
  try {
    run_steps<true>();
  } catch (const std::exception& error) {
    StepEvent event = probe.event();
    // A step whose shape work failed has no rows to gather.
    if (steps_[position_].is_dirty && !plan_.steps[position_].pitches.empty()) event.operands = nullptr;
    show(event, [&](const StepEvent& shown) { options_->observer->failed(shown, error); });
    throw;
  }
}

void Executor::launch(Index position) {
  const Step& step = plan_.steps[position];
  StepState& state = steps_[position];
  if (!state.is_skipped) {
    const ShapeTask& task = plan_.tasks[step.end_task - 1];
    TaskState& shapes = tasks_[step.end_task - 1];
    if (task.reports) shapes.reported = shapes.bounds;
    if (!state.is_empty) state.kernel->launch(state);
    for (size_t index = 0; task.reports && index < task.outputs.size(); ++index) {
      set_shape(task.outputs[index], shapes.reported[index], task.node);
      memory_.reserve(task.outputs[index].buffer, shapes_[task.outputs[index].shape].bytes);
    }
  }
  if (step.event != none) streams_[step.stream]->record(streams_.event(step.event));
}

void Executor::check_interruption(bool may_poll) {
  if (activity_.load(std::memory_order_relaxed) == Activity::cancelled) fail<Cancelled>("the run was cancelled");
  if (!options_->timeout && !options_->poll) return;
  const double now = coarse_seconds();
  if (options_->timeout && now >= deadline_)
    fail<Cancelled>(ErrorCode::timeout, "the run was stopped at its timeout of {} s", *options_->timeout);
  if (!may_poll || !options_->poll || now < next_poll_) return;
  // The first look only starts the interval, so that short runs never poll.
  if (std::exchange(next_poll_, now + poll_interval) != 0) options_->poll();
}

void Executor::fail_in_step(const Error& error, Index position) const {
  const Step* step = position != none ? &plan_.steps[position] : nullptr;
  const Node* node = busy_node_ != nullptr || step == nullptr ? busy_node_ : step->node;
  // A failure on a stream is seen later, at whichever step waits for it.
  if (!error.node().empty() && (node == nullptr || node->name() != error.node())) {
    const auto culprit = std::find_if(plan_.steps.begin(), plan_.steps.end(), [&](const Step& candidate) {
      return candidate.kind == Step::Kind::launch && candidate.node->name() == error.node();
    });
    if (culprit != plan_.steps.end()) node = (step = &*culprit)->node;
  }
  const Failure* failure = step != nullptr && busy_node_ == nullptr ? step->failure : nullptr;
  if (node == nullptr) fail_at(error, "a copy or wait on a device", "");
  std::string place = failure != nullptr ? describe(failure->origins.front()) : node->describe();
  for (Index index = step != nullptr ? step->construct : none; index != none; index = plan_.constructs[index].parent) {
    const Construct& construct = plan_.constructs[index];
    if (construct.node == node && failure == nullptr) continue;
    const std::string& op = construct.node->op();
    place += fmt::format(", in {}{}", op, construct.node->name().empty() ? "" : " " + quote(construct.node->name()));
    place += construct.exit != none ? fmt::format(" iteration {}", constructs_[index].iteration)
                                    : fmt::format(" branch {}", constructs_[index].choice);
  }
  fail_at(error, place, failure != nullptr ? failure->origins.front().name : node->name());
}

void Executor::forget_shapes() {
  is_laid_out_ = false;
  for (TaskState& task : tasks_) task.is_dirty = true;
  for (StepState& step : steps_) step.is_dirty = true;
}

void Executor::trim() {
  const Turn turn(*this);
  memory_.release();
  output_pool_.release();
  state_.trim();
  forget_shapes();
}

void Executor::with_state(const std::function<void(SessionState&)>& use) {
  const Turn turn(*this);
  use(state_);
}

void Executor::cancel() {
  Activity expected = Activity::running;
  activity_.compare_exchange_strong(expected, Activity::cancelled, std::memory_order_relaxed);
}

}  // namespace treadle
