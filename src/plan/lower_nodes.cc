// Lowering the nodes that are not control flow, and finding their operands.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "engine_interface/channels_last.h"
#include "engine_interface/storage_size.h"
#include "graph/infer.h"
#include "graph/structure.h"
#include "ops/tensor/stored_transpose.h"
#include "plan/lowering.h"

namespace treadle {
namespace {

std::vector<const Expression*> late_program(const Node& node) {
  std::vector<Dim> dims;
  for (const Check& check : node.findings().checks) dims.insert(dims.end(), {check.left, check.right});
  for (const Value* output : node.outputs()) {
    for (const Dim dim : output->type.shape) {
      dims.push_back(node.findings().owns(dim) ? dim.expression()->symbol->at_most.value_or(0) : dim);
    }
    if (output->type.elements) dims.insert(dims.end(), output->type.elements->begin(), output->type.elements->end());
  }
  return expressions_in(dims, /*late_only=*/true);
}

bool is_watched(const Node& node, size_t input) {
  return node.findings().needs_run_time_rule && node.input(input) != nullptr &&
         node.definition().input_slot(input).is_value_dependent;
}

Buffer buffer_of_size(const Value& value, const std::optional<Dim>& bytes, Index space) {
  return {.space = space, .sizes = bytes ? Dims{*bytes} : Dims{}, .unsized = bytes ? nullptr : &value};
}

}  // namespace

Buffer buffer_for(const Value& value, Index space) { return buffer_of_size(value, storage_bytes(value), space); }

void require_plain(const Values& values) {
  for (const Value* value : values) {
    if (value != nullptr && !value->format.is_plain()) {
      fail<ModelError>("the value {} is stored as {}, where it must be plain", quote(value->name),
                       value->format.name());
    }
  }
}

void lower(Plan& plan, const KernelBindings& kernels) { Lowering(plan, kernels).lower_model(); }

void Lowering::lower_model() {
  const Graph& graph = *plan_.model.graph;
  for (const Value* input : graph.inputs()) plan_.inputs.push_back(define(*input, host, Buffer::Kind::input));
  for (const Node& node : graph.nodes()) lower_node(node);
  require_plain(graph.outputs());
  for (const Value* output : graph.outputs()) plan_.outputs.push_back(operand_in(host, operand_of(output)));
  // The last step also waits for all streams.
  if (first_waiting_task_ < plan_.tasks.size() || plan_.devices.size() > 1) add_step({});
}

void Lowering::lower_node(const Node& node) {
  try {
    if (node.op() == "If" || node.op() == "Case" || node.op() == "Loop" || node.op() == "While") {
      lower_construct(node);
    } else if (!node.subgraphs().empty()) {
      fail<ModelError>("only If, Case, While, Loop and Scan may have subgraphs");
    } else if (node.op() == "Keep") {
      add_step({.kind = Step::Kind::keep, .node = &node, .selector = operand_in(host, operand_of(node.input(0)))});
    } else if (is_shape_arithmetic(node)) {
      require_plain(node.outputs());
      fetch_watched(node);
      std::vector<Operand> inputs;
      std::vector<Operand> outputs;
      for (const Value* input : node.inputs()) inputs.push_back(operand_of(input));
      for (const Value* output : node.outputs()) outputs.push_back(define(*output, host, Buffer::Kind::scalars));
      add_task(node, std::move(inputs), std::move(outputs), /*fills=*/true);
    } else if (node.definition().is_view || moves_no_element(node)) {
      lower_view(node);
    } else {
      lower_launch(node);
    }
  } catch (const Error& error) {
    if (!error.node().empty()) throw;
    fail_at(error, node.describe(), node.name());
  }
}

void Lowering::lower_view(const Node& node) {
  const Value& source = *node.input(0);
  const Value& view = *node.output();
  const bool is_same = source.format == view.format && source.type.same_shape(view.type);
  // A view may regroup the spatial axes of a value that is stored channels last.
  if (!is_same && !moves_no_element(node) && !(is_channels_last(source) && is_channels_last(view))) {
    require_plain({node.input(0), node.output()});
  }
  fetch_watched(node);
  std::vector<Operand> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(operand_of(input));
  const Operand result = operands_[&view] = {add_shape(view), inputs[0].buffer, view.type.dtype};
  const Index task = add_task(node, std::move(inputs), {result});
  plan_.tasks[task].is_view = true;
}

void Lowering::lower_launch(const Node& node) {
  const auto& [engine, kernel] = kernels_.at(&node);
  const Index space = space_of(*engine);
  const RunningParameters parameters = engine->running_parameters(node, *kernel);
  Task task = engine->generate(node, kernel);
  const std::span<Value* const> slots = task.slots;
  fetch_watched(node);
  std::vector<Operand> inputs;
  for (const Value* input : slots.first(slots.size() - parameters.output_bytes.size())) {
    const Residence residence = kernel->input_residence(inputs.size());
    Operand& operand = inputs.emplace_back(operand_of(input));
    if (!operand || residence == Residence::anywhere) continue;
    if (plan_.is_paged(operand.buffer)) {
      plan_.paging[operand.buffer - plan_.model.fed_count()].space = space;
    } else if (residence == Residence::unread) {
      operand.buffer = none;
    } else {
      operand = operand_in(residence == Residence::host ? host : space, operand);
    }
  }
  const bool is_kept = recurrence_of(node) == Recurrence::once;
  std::vector<Operand> outputs;
  for (const std::optional<Dim>& bytes : parameters.output_bytes) {
    const Value& output = *slots[inputs.size() + outputs.size()];
    const bool is_on_host = kernel->output_residence(outputs.size()) == Residence::host;
    outputs.push_back(define(output, buffer_of_size(output, bytes, is_on_host ? host : space)));
    if (is_kept) plan_.buffers[outputs.back().buffer].kind = Buffer::Kind::pooled;
  }
  const Index shape_task = add_task(node, std::move(inputs), std::move(outputs));
  plan_.tasks[shape_task].reports = task.reports_outputs;
  if (is_kept) plan_.kept_tasks.push_back(shape_task);
  Step step{.kind = Step::Kind::launch,
            .node = task.node,
            .engine = engine,
            .task = std::move(task),
            .workspace = parameters.workspace};
  for (const Resource& resource : parameters.resources) {
    const auto known = std::find_if(plan_.queues.begin(), plan_.queues.end(),
                                    [&](const Resource& queue) { return queue.name == resource.name; });
    step.queues.push_back(static_cast<Index>(known - plan_.queues.begin()));
    if (known == plan_.queues.end()) {
      plan_.queues.push_back(resource);
    } else if (known->depth != resource.depth) {
      fail<ModelError>("it gives the queue {} the depth {}, and another node {}", quote(resource.name), resource.depth,
                       known->depth);
    }
  }
  add_step(std::move(step));
}

// A value that the shape rule reads must be copied to the host in a step before the one that runs the rule.
void Lowering::fetch_watched(const Node& node) {
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    if (is_watched(node, index)) operand_in(host, operand_of(node.input(index)));
  }
}

Recurrence Lowering::recurrence_of(const Node& node) const {
  if (const auto found = constant_work_.find(&node); found != constant_work_.end()) return found->second;
  return is_pure(node) && !node.outputs().empty() ? Recurrence::if_read : Recurrence::always;
}

Index Lowering::add_task(const Node& node, std::vector<Operand> inputs, std::vector<Operand> outputs, bool fills) {
  const auto index = static_cast<Index>(plan_.tasks.size());
  ShapeTask task{.node = &node,
                 .inputs = std::move(inputs),
                 .outputs = std::move(outputs),
                 .program = late_program(node),
                 .runs_rule = node.findings().needs_run_time_rule,
                 .fills = fills,
                 .recurrence = recurrence_of(node)};
  for (size_t position = 0; position < task.inputs.size(); ++position) {
    if (task.inputs[position]) plan_.shapes[task.inputs[position].shape].readers.push_back(index);
    if (!is_watched(node, position)) continue;
    task.watched.resize(task.inputs.size());
    task.watched[position] = operand_in(host, operand_of(node.input(position)));
  }
  for (const Check& check : node.findings().checks) {
    const auto is_early = [](Dim dim) { return dim.is_constant() || !dim.expression()->is_late; };
    if (construct_ == none && is_early(check.left) && is_early(check.right))
      plan_.early_checks.emplace_back(&node, &check);
  }
  plan_.tasks.push_back(std::move(task));
  return index;
}

Index Lowering::add_step(Step step) {
  const auto index = static_cast<Index>(plan_.steps.size());
  step.construct = construct_;
  step.first_task = first_waiting_task_;
  step.end_task = first_waiting_task_ = static_cast<Index>(plan_.tasks.size());
  for (Index task = step.first_task; task < step.end_task; ++task) plan_.tasks[task].step = index;
  plan_.steps.push_back(std::move(step));
  return index;
}

Index Lowering::add_buffer(Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return static_cast<Index>(plan_.buffers.size() - 1);
}

Index Lowering::add_shape(const Value& value) {
  plan_.shapes.push_back({&value});
  return static_cast<Index>(plan_.shapes.size() - 1);
}

Operand Lowering::define(const Value& value, Index space, Buffer::Kind kind) {
  Buffer buffer = buffer_for(value, space);
  buffer.kind = kind;
  buffer.constant = value.constant().data();
  if (kind == Buffer::Kind::scalars) {
    buffer.offset = plan_.scalar_bytes;
    plan_.scalar_bytes += round_up(buffer.sizes[0].value(), sizeof(int64_t));
  }
  return define(value, std::move(buffer));
}

Operand Lowering::define(const Value& value, Buffer buffer) {
  return operands_[&value] = {add_shape(value), add_buffer(std::move(buffer)), value.type.dtype};
}

Operand Lowering::operand_of(const Value* value) {
  if (value == nullptr) return {};
  if (value->is_constant() && !operands_.contains(value)) return define(*value, host, Buffer::Kind::constant);
  return operands_.at(value);
}

Operand Lowering::operand_in(Index space, Operand operand) {
  if (space_of(operand) == space) return operand;
  if (space != host && (operand.dtype == DType::string || operand.dtype == DType::container)) {
    fail<ModelError>("strings, sequences and optionals cannot be copied to a device");
  }
  Operand copy = operand;
  if (const auto known = copies_.find({operand.buffer, space}); known != copies_.end()) {
    copy.buffer = known->second;
  } else if (plan_.buffers[operand.buffer].kind == Buffer::Kind::constant) {
    copy.buffer = upload(space, operand);
  } else {
    const Operand source = space == host ? operand : operand_in(host, operand);
    copy.buffer = add_buffer(buffer_for(*plan_.shapes[operand.shape].value, space));
    add_step(
        {.kind = Step::Kind::copy, .node = plan_.shapes[operand.shape].value->producer(), .moves = {{source, copy}}});
    copies_[copy_log_.emplace_back(operand.buffer, space)] = copy.buffer;
  }
  return copy;
}

Index Lowering::upload(Index space, Operand constant) {
  Buffer buffer = plan_.buffers[constant.buffer];
  const auto bytes = static_cast<size_t>(buffer.sizes[0].value());
  const auto [entry, is_new] = uploads_.try_emplace({buffer.constant, bytes, space}, none);
  if (!is_new) return entry->second;
  const std::shared_ptr<Device>& device = plan_.devices[space];
  void* address = device->allocate(std::max(bytes, buffer_alignment));
  plan_.uploads.emplace_back(address, [device](void* memory) { device->release(memory); });
  const std::unique_ptr<Stream> stream = device->create_stream();
  stream->copy(CopyKind::to_device, address, buffer.constant, bytes);
  stream->synchronize();
  buffer.space = space;
  buffer.constant = address;
  return entry->second = add_buffer(std::move(buffer));
}

Index Lowering::space_of(const Engine& engine) {
  const std::shared_ptr<Device> device = engine.device();
  const auto space =
      static_cast<Index>(std::find(plan_.devices.begin(), plan_.devices.end(), device) - plan_.devices.begin());
  if (space == plan_.devices.size()) plan_.devices.push_back(device);
  return space;
}

}  // namespace treadle
