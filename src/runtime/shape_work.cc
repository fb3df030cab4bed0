// What a step does when its shapes have changed: evaluate or infer them, check them, find room, and tile the kernel.
#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/memory.h"
#include "engine_interface/args_format.h"
#include "engine_interface/storage_size.h"
#include "graph/infer.h"
#include "runtime/executor.h"

namespace treadle {
namespace {

// A larger watched value counts as changed in every run, which costs less than comparing and keeping it.
constexpr size_t max_watched_bytes = 4096;
// A run-time rule cannot tell which outputs the kernel will size, so each gets room for its bound if that is below
// this.
constexpr size_t max_offered_bound = size_t{64} << 20;

}  // namespace

// A task's operands while their shapes are being settled.
class Executor::StepTiling final : public Tiling, public PitchSource {
 public:
  StepTiling(Executor& executor, Index task)
      : executor_(executor), task_(task), position_(executor.plan_.tasks[task].step) {}

  const Node& node() const override { return *task().node; }
  TensorView input(size_t index) const override {
    return index < task().inputs.size() ? executor_.view_of(task().inputs[index]) : TensorView();
  }
  TensorView output(size_t index) const override {
    if (index >= task().outputs.size()) return {};
    if (task().reports) return {task().outputs[index].dtype, executor_.tasks_[task_].bounds[index], nullptr};
    return executor_.view_of(task().outputs[index]);
  }
  const Pitches& pitches() const override { return executor_.plan_.steps[position_].pitches; }
  int thread_count() const override { return executor_.steps_[position_].threads().count(); }

  void set_workspace(size_t shared_bytes, size_t bytes_per_thread) override {
    const Step& step = executor_.plan_.steps[position_];
    // A user is better served by a right answer in more memory, so only the sanitizers' build checks this.
    if (separates_buffers) require_within(step.workspace, shared_bytes, bytes_per_thread);
    const StreamPlan& stream = executor_.plan_.streams[step.task.stream];
    executor_.memory_.reserve(stream.shared_workspace, shared_bytes);
    executor_.memory_.reserve(stream.thread_workspace, aligned_size(bytes_per_thread) * thread_count());
    executor_.steps_[position_].set_workspace_stride(aligned_size(bytes_per_thread));
    executor_.steps_[position_].workspace_bytes = {shared_bytes, aligned_size(bytes_per_thread) * thread_count()};
  }

 private:
  const ShapeTask& task() const { return executor_.plan_.tasks[task_]; }

  void require_within(const WorkspaceBound& bound, size_t shared_bytes, size_t bytes_per_thread) const {
    // A model with a value of unknown rank has no memory bound to keep.
    const auto lacks_rank = [](const Value* value) { return value != nullptr && !value->type.has_rank; };
    if (std::ranges::any_of(node().inputs(), lacks_rank) || std::ranges::any_of(node().outputs(), lacks_rank)) return;
    if (shared_bytes <= bound.shared.range().max && bytes_per_thread <= bound.per_thread.range().max) return;
    fail<KernelError>("its kernel asks for {} shared bytes and {} for each thread, above its workspace bound",
                      shared_bytes, bytes_per_thread);
  }

  void* reserve_parameters(size_t bytes) override {
    std::vector<std::max_align_t>& storage = executor_.steps_[position_].parameters;
    storage.resize(std::max(storage.size(), bytes / sizeof(std::max_align_t) + 1));
    executor_.steps_[position_].parameter_bytes = bytes;
    void* address = storage.data();
    for (const uint32_t site : executor_.plan_.steps[position_].tiling_sites) {
      std::memcpy(executor_.memory_.args(site), static_cast<const void*>(&address), sizeof(address));
    }
    return address;
  }

  Executor& executor_;
  Index task_;
  Index position_;
};

TensorView Executor::view_of(Operand operand) const {
  if (!operand) return {};
  return {operand.dtype, shapes_[operand.shape].shape, memory_.address(operand.buffer)};
}

void Executor::wake_readers(Index slot) {
  for (const Index task : plan_.shapes[slot].readers) {
    tasks_[task].is_dirty = true;
    steps_[plan_.tasks[task].step].is_dirty = true;
  }
}

void Executor::set_shape(Operand operand, std::span<const int64_t> shape, const Node* owner) {
  const Value& value = *plan_.shapes[operand.shape].value;
  if (owner != nullptr && value.type.has_rank) {
    const Dims& dims = value.type.shape;
    bool conforms = shape.size() == dims.size();
    for (size_t axis = 0; conforms && axis < dims.size(); ++axis) {
      if (owner->findings().owns(dims[axis])) {
        conforms = dims[axis].range().contains(shape[axis]);
        values_[dims[axis].expression()->id] = shape[axis];
      } else {
        // Control flow hands on shapes that were already held to their types.
        conforms = !owner->subgraphs().empty() || value_of(dims[axis], values_) == shape[axis];
      }
    }
    if (!conforms)
      fail<KernelError>("a result has the shape {}, which its type {} or that type's bound rules out", to_string(shape),
                        to_string(value.type));
  }
  ShapeState& state = shapes_[operand.shape];
  if (state.is_set && std::equal(shape.begin(), shape.end(), state.shape.begin(), state.shape.end())) return;
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    fail<InputError>("a result would have the shape {}, with a negative dimension", to_string(shape));
  }
  state.is_set = false;
  state.bytes = storage_bytes(operand.dtype, shape, value.format);
  state.shape.assign(shape.begin(), shape.end());
  state.is_set = true;
  wake_readers(operand.shape);
}

void Executor::evaluate_all(std::span<const Expression* const> program) {
  for (const Expression* expression : program) values_[expression->id] = evaluate(*expression, values_);
}

// A symbol that `owner` has yet to bind is replaced by its upper bound.
void Executor::evaluate_shape(const Type& type, const Node* owner, Shape& shape) const {
  shape.clear();
  for (const Dim dim : type.shape) {
    const bool is_open = owner != nullptr && owner->findings().owns(dim);
    shape.push_back(value_of(is_open ? dim.expression()->symbol->at_most.value_or(0) : dim, values_));
  }
}

void Executor::require_check(const Check& check) const {
  if (check.holds(value_of(check.left, values_), value_of(check.right, values_))) return;
  std::string input;
  const std::string message = check.explain(values_, input);
  throw InputError(ErrorCode::wrong_shape, message, "", input);
}

void Executor::prepare(Index position) {
  const Step& step = plan_.steps[position];
  for (const Index stream : step.awaited_streams) streams_[stream]->synchronize();
  for (const Index event : step.awaited_events) streams_[step.stream]->wait(streams_.event(event));
  for (Index task = step.first_task; task < step.end_task; ++task) {
    if (!needed_.has_task(task)) continue;
    if (!plan_.tasks[task].watched.empty() && has_watched_change(task)) tasks_[task].is_dirty = true;
    if (!tasks_[task].is_dirty) continue;
    busy_node_ = plan_.tasks[task].node;
    run_task(task);
    if (step.kind == Step::Kind::launch && task + 1 == step.end_task) tile(position);
    busy_node_ = nullptr;
    tasks_[task].is_dirty = false;
  }
  steps_[position].is_dirty = steps_[position].is_always_dirty;
}

bool Executor::has_watched_change(Index task) {
  std::vector<std::byte>& seen = tasks_[task].watched;
  bool changed = false;
  size_t offset = 0;
  for (const Operand operand : plan_.tasks[task].watched) {
    const size_t bytes = operand ? shapes_[operand.shape].bytes : 0;
    if (bytes == 0) continue;
    if (bytes > max_watched_bytes || operand.dtype == DType::string) return true;
    seen.resize(std::max(seen.size(), offset + bytes));
    if (std::memcmp(&seen[offset], memory_.address(operand.buffer), bytes) != 0) {
      std::memcpy(&seen[offset], memory_.address(operand.buffer), bytes);
      changed = true;
    }
    offset += bytes;
  }
  return changed;
}

void Executor::apply_run_time_rule(Index index) {
  const ShapeTask& task = plan_.tasks[index];
  std::vector<Type>& types = tasks_[index].types;
  if (types.empty()) {
    for (const Value* input : task.node->inputs()) types.push_back(input != nullptr ? input->type : Type());
    for (const Value* output : task.node->outputs()) types.push_back(output->type);
    for (Type& type : types) type.elements.reset();
  }
  InlineVector<const Type*, 16> inputs;
  InlineVector<TensorView, 16> data;
  for (size_t position = 0; position < task.inputs.size(); ++position) {
    inputs.push_back(task.inputs[position] ? &types[position] : nullptr);
    data.push_back(task.watched.empty() ? TensorView() : view_of(task.watched[position]));
    if (!task.inputs[position]) continue;
    const Shape& shape = shapes_[task.inputs[position].shape].shape;
    types[position].shape.assign(shape.begin(), shape.end());
    types[position].has_rank = true;
  }
  InlineVector<Type*, 16> outputs;
  for (size_t position = task.inputs.size(); position < types.size(); ++position) outputs.push_back(&types[position]);
  Inference::State state{.node = *task.node, .inputs = inputs, .outputs = outputs, .data = data};
  infer_during_run(state);
}

void Executor::run_task(Index index) {
  const ShapeTask& task = plan_.tasks[index];
  const Node& node = *task.node;
  TaskState& state = tasks_[index];
  evaluate_all(task.program);
  if (task.runs_rule) apply_run_time_rule(index);
  for (const Check& check : node.findings().checks) require_check(check);
  if (task.reports) state.bounds.resize(task.outputs.size());
  Shape settled;
  for (size_t position = 0; position < task.outputs.size(); ++position) {
    const Operand output = task.outputs[position];
    const Value& value = *node.output(position);
    Shape& shape = task.reports ? state.bounds[position] : settled;
    evaluate_shape(task.runs_rule ? state.types[task.inputs.size() + position] : value.type, &node, shape);
    if (task.reports) {
      const bool is_open = std::any_of(value.type.shape.begin(), value.type.shape.end(),
                                       [&](Dim dim) { return node.findings().owns(dim); });
      const Dims dims(shape.begin(), shape.end());
      const Dim bound = product(value.format.storage_dims(dims)) * size_of(output.dtype);
      if (task.runs_rule ? bound.value() <= max_offered_bound : !is_open)
        memory_.reserve(output.buffer, storage_bytes(output.dtype, shape, value.format));
      continue;
    }
    set_shape(output, shape, task.runs_rule ? &node : nullptr);
    if (task.fills) {
      fill_elements(output);
    } else if (!task.is_view) {
      memory_.reserve(output.buffer, shapes_[output.shape].bytes);
    } else if (shapes_[output.shape].bytes != shapes_[task.inputs[0].shape].bytes) {
      fail<InputError>("cannot view {} as {}", to_string(shapes_[task.inputs[0].shape].shape), to_string(shape));
    }
    // Rules read these elements symbolically, so their shapes may follow them.
    if (value.type.elements) wake_readers(output.shape);
  }
  if (options_->observer != nullptr) options_->observer->inferred(StepTiling(*this, index));
}

void Executor::fill_elements(Operand output) {
  const std::optional<Dims>& elements = plan_.shapes[output.shape].value->type.elements;
  std::byte* target = memory_.address(output.buffer);
  const size_t size = size_of(output.dtype);
  for (size_t index = 0; elements && index < elements->size(); ++index) {
    const int64_t number = value_of((*elements)[index], values_);
    // This narrows the number, since the host is little-endian.
    std::memcpy(target + index * size, &number, size);
  }
}

void Executor::tile(Index position) {
  const Step& step = plan_.steps[position];
  const ShapeTask& task = plan_.tasks[step.end_task - 1];
  StepState& state = steps_[position];
  state.is_empty = !task.reports && !step.node->definition().has_effects &&
                   std::all_of(task.outputs.begin(), task.outputs.end(),
                               [&](Operand output) { return shapes_[output.shape].bytes == 0; });
  state.is_plain_launch = !state.is_empty && !task.reports && step.event == none;
  StepTiling tiling(*this, step.end_task - 1);
  for (const auto& [site, is_input, operand] : step.shape_sites) {
    write_shape_argument(memory_.args(site), (is_input ? tiling.input(operand) : tiling.output(operand)).shape);
  }
  if (!state.is_empty) state.kernel->tile(tiling);
  if (!plan_.forks.empty()) state.idle_nanoseconds = estimate_idle_time(position);
}

std::optional<std::span<std::byte>> Executor::StepState::scratch() const {
  // Another engine's kernel may call a reference kernel without having planned for it.
  const StreamPlan& stream = executor_->plan_.streams[step_->task.stream];
  if (workspace_bytes[0] == 0 || step_->has_workspace_argument || stream.space != host) return std::nullopt;
  return std::span(executor_->memory_.address(stream.shared_workspace), workspace_bytes[0]);
}

TensorView Executor::StepState::input(size_t index) const {
  const ShapeTask& task = executor_->plan_.tasks[step_->end_task - 1];
  return index < task.inputs.size() ? executor_->view_of(task.inputs[index]) : TensorView();
}

const PagedRow* Executor::StepState::paged_rows(size_t input) const {
  const Plan& plan = executor_->plan_;
  const std::vector<Operand>& inputs = plan.tasks[step_->end_task - 1].inputs;
  if (input >= inputs.size() || !plan.is_paged(inputs[input].buffer)) return nullptr;
  return executor_->state_.paged_rows(inputs[input].buffer - plan.model.fed_count());
}

TensorView Executor::StepState::output(size_t index) const {
  const ShapeTask& task = executor_->plan_.tasks[step_->end_task - 1];
  if (index >= task.outputs.size()) return {};
  TensorView view = executor_->view_of(task.outputs[index]);
  if (!task.reports) return view;
  const TaskState& state = executor_->tasks_[step_->end_task - 1];
  view.shape = (state.reported.empty() ? state.bounds : state.reported)[index];
  return view;
}

TensorView Executor::StepState::resize_output(size_t index, std::span<const int64_t> shape) {
  const ShapeTask& task = executor_->plan_.tasks[step_->end_task - 1];
  if (index >= task.outputs.size()) return {};
  if (!task.reports) {
    if (Shape(shape) == Shape(output(index).shape)) return output(index);
    fail<KernelError>("its kernel gives output {} the shape {}, but its shape rule {}", index, to_string(shape),
                      to_string(output(index).shape));
  }
  TaskState& state = executor_->tasks_[step_->end_task - 1];
  const Value& value = *node().output(index);
  const Shape& bound = state.bounds[index];
  const bool has_rule_bound =
      task.runs_rule && node().definition().shape_class == ShapeClass::bounded && value.type.dtype != DType::container;
  for (size_t axis = 0; axis < std::min(shape.size(), bound.size()); ++axis) {
    const Dim dim = value.type.has_rank ? value.type.shape[axis] : Dim();
    const bool is_bounded = value.type.has_rank
                                ? !node().findings().owns(dim) || dim.expression()->symbol->at_most.has_value()
                                : has_rule_bound;
    if (is_bounded && shape[axis] > bound[axis]) {
      fail<KernelError>("its kernel reports the shape {} for output {}, above the max {}", to_string(shape), index,
                        to_string(bound));
    }
  }
  if (shape.size() > max_rank) fail<KernelError>("its kernel reports rank {}; the limit is {}", shape.size(), max_rank);
  const Index buffer = task.outputs[index].buffer;
  const bool is_in_place = !task.inputs.empty() && task.inputs[0].buffer == buffer;
  executor_->memory_.reserve(buffer, storage_bytes(value.type.dtype, shape, value.format),
                             is_in_place ? executor_->shapes_[task.inputs[0].shape].bytes : 0);
  state.reported[index] = Shape(shape);
  return output(index);
}

}  // namespace treadle
