// Saving copies and memory by letting values share buffers.
#include <algorithm>

#include "engine_interface/storage_size.h"
#include "plan/stages.h"

namespace treadle {
namespace {

// Nested Concats get their addresses by recursion, so their depth is limited.
constexpr int max_part_depth = 64;

Buffer& buffer_of(Plan& plan, Operand operand) { return plan.buffers[root_of(plan, operand.buffer)]; }

bool is_early_size(Dim size) { return size.is_constant() || !size.expression()->is_late; }

// Whether a launch may write its first output over the buffer, at each of the positions where it reads it.
bool may_overwrite(const Plan& plan, const Step& step, Index buffer) {
  if (step.kind != Step::Kind::launch || plan.preserves_inputs) return false;
  const ShapeTask& task = plan.tasks[step.end_task - 1];
  // Their one kernel edits a sequence where it lies.
  if (step.node->op() == "SequenceInsert" || step.node->op() == "SequenceErase")
    return root_of(plan, task.inputs[0].buffer) == buffer;
  if (task.outputs.empty() || task.reports) return false;
  const Value& output = *step.node->output();
  bool is_read = false;
  for (size_t index = 0; index < task.inputs.size(); ++index) {
    if (root_of(plan, task.inputs[index].buffer) != buffer) continue;
    const Value& input = *step.node->input(index);
    if (!step.task.kernel->may_overwrite(index) || !input.type.same_shape(output.type) ||
        input.format != output.format || size_of(input.type.dtype) != size_of(output.type.dtype)) {
      return false;
    }
    is_read = true;
  }
  return is_read && plan.buffers[buffer].space == plan.buffers[task.outputs[0].buffer].space;
}

void work_in_place(Plan& plan) {
  for (Index position = 0; position < plan.steps.size(); ++position) {
    const Step& step = plan.steps[position];
    // Other threads may still read the rows that a band writes.
    if (step.kind != Step::Kind::launch || step.is_chained) continue;
    const ShapeTask& task = plan.tasks[step.end_task - 1];
    if (task.outputs.empty() || buffer_of(plan, task.outputs[0]).first != position) continue;
    if (const Buffer& output = buffer_of(plan, task.outputs[0]); output.parent != none || !output.parts.empty())
      continue;
    for (const Operand input : task.inputs) {
      const Index candidate = root_of(plan, input.buffer);
      if (candidate != none && plan.buffers[candidate].kind == Buffer::Kind::temporary &&
          plan.buffers[candidate].parts.empty() && plan.buffers[candidate].last == position &&
          may_overwrite(plan, step, candidate)) {
        merge_buffers(plan, task.outputs[0].buffer, candidate);
        break;
      }
    }
  }
}

// The last step of a loop's body that needs what a carried value held when the iteration began.
Index last_read_in_body(const Plan& plan, Index loop, Index home) {
  Index last = none;
  for (Index position = plan.constructs[loop].pivot; position <= plan.constructs[loop].next; ++position) {
    for_each_access(plan, plan.steps[position], [&](const Access& access) {
      if (access.buffer == home && !access.writes)
        last = std::max(last, kept_until(plan, plan.buffers[home], position, loop));
    });
  }
  return last;
}

void update_carried_in_place(Plan& plan) {
  // Inner loops come first, since their carried values may be the results of an outer body.
  for (auto index = static_cast<Index>(plan.constructs.size()); index-- > 0;) {
    const Construct& loop = plan.constructs[index];
    if (loop.exit == none) continue;
    for (const Move& move : plan.steps[loop.next].moves) {
      const Index home = root_of(plan, move.to.buffer);
      const Buffer& result = buffer_of(plan, move.from);
      if (result.kind != Buffer::Kind::temporary || result.first <= loop.pivot ||
          result.space != plan.buffers[home].space)
        continue;
      const Index last_read = last_read_in_body(plan, index, home);
      const Step& maker = plan.steps[result.first];
      if (last_read < result.first || (last_read == result.first && may_overwrite(plan, maker, home) &&
                                       &buffer_of(plan, plan.tasks[maker.end_task - 1].outputs[0]) == &result)) {
        merge_buffers(plan, move.from.buffer, home);
      }
    }
  }
}

void write_into_outputs(Plan& plan) {
  for (const Operand output : std::span(plan.outputs).first(plan.model.returned_count())) {
    const Value& value = *plan.shapes[output.shape].value;
    // A string output needs its bytes copied too.
    if (has_only_size(buffer_of(plan, output), value) &&
        std::all_of(value.type.shape.begin(), value.type.shape.end(), is_early_size) && output.dtype != DType::string &&
        output.dtype != DType::container) {
      buffer_of(plan, output).kind = Buffer::Kind::output;
    }
  }
}

// A TensorScatter that alone reads an input, and is the first to write an output, may find both at one address. Being
// the last reader would not do, since steps on different buffers may run side by side.
void find_updated_inputs(Plan& plan) {
  plan.updated_inputs.assign(plan.model.returned_count(), none);
  for (size_t output = 0; output < plan.updated_inputs.size() && plan.devices.size() == 1; ++output) {
    const Buffer& target = buffer_of(plan, plan.outputs[output]);
    if (target.kind != Buffer::Kind::output || target.first == none) continue;
    const Step& step = plan.steps[target.first];
    if (step.kind != Step::Kind::launch || step.construct != none || step.node->op() != "TensorScatter") continue;
    const ShapeTask& task = plan.tasks[step.end_task - 1];
    const Index past = root_of(plan, task.inputs[0].buffer);
    const size_t input = std::ranges::find(plan.inputs, past, &Operand::buffer) - plan.inputs.begin();
    if (input < plan.model.fed_count() && plan.buffers[past].first == plan.buffers[past].last &&
        may_overwrite(plan, step, past) && &buffer_of(plan, task.outputs[0]) == &target) {
      plan.updated_inputs[output] = static_cast<Index>(input);
    }
  }
}

// Whether the inputs of a Concat lie one after another in its output.
bool concatenates_whole_inputs(const Node& node) {
  const Type& type = node.output()->type;
  if (node.op() != "Concat" || !type.has_rank || !check_plain_formats(node)) return false;
  const int64_t axis = node.attributes.integer("axis");
  return product(std::span(type.shape).first(axis < 0 ? axis + type.rank() : axis)) == 1;
}

// Returns the steps that have nothing left to copy.
std::vector<Index> write_into_concats(Plan& plan) {
  std::vector<Index> spared;
  std::vector<int> depths(plan.buffers.size());
  for (Index position = 0; position < plan.steps.size(); ++position) {
    const Step& step = plan.steps[position];
    if (step.kind != Step::Kind::launch || step.node->outputs().size() != 1 || !concatenates_whole_inputs(*step.node))
      continue;
    const ShapeTask& task = plan.tasks[step.end_task - 1];
    const Index whole = root_of(plan, task.outputs[0].buffer);
    std::vector<Index> parts;
    for (size_t index = 0; index < task.inputs.size(); ++index) {
      const Index part = root_of(plan, task.inputs[index].buffer);
      if (part == none || !has_only_size(plan.buffers[part], *step.node->input(index)) ||
          plan.buffers[part].last != position || depths[part] == max_part_depth ||
          std::count(parts.begin(), parts.end(), part) > 0) {
        break;
      }
      parts.push_back(part);
    }
    Buffer& target = plan.buffers[whole];
    // The parts' sizes add up only once the Concat's checks have passed, which in the main graph is before the first
    // step.
    if (parts.size() != task.inputs.size() || target.first != position || !target.parts.empty() ||
        step.construct != none || task.runs_rule || !task.program.empty() ||
        (target.kind != Buffer::Kind::output && !has_only_size(target, *step.node->output()))) {
      continue;
    }
    Dim offset = 0;
    for (const Index index : parts) {
      Buffer& part = plan.buffers[index];
      part.kind = Buffer::Kind::part;
      part.parent = whole;
      depths[whole] = std::max(depths[whole], depths[index] + 1);
      part.offset = offset;
      offset = offset + part.sizes[0];
      target.first = std::min(target.first, part.first);
    }
    target.parts = std::move(parts);
    spared.push_back(position);
  }
  return spared;
}

void resolve_merged_buffers(Plan& plan) {
  const auto resolve = [&](Operand& operand) { operand.buffer = root_of(plan, operand.buffer); };
  for (ShapeTask& task : plan.tasks) {
    for (std::vector<Operand>* operands : {&task.inputs, &task.outputs, &task.watched})
      std::for_each(operands->begin(), operands->end(), resolve);
  }
  for (Construct& construct : plan.constructs) {
    resolve(construct.trip_count);
    resolve(construct.first_condition);
  }
  for (Step& step : plan.steps) {
    resolve(step.selector);
    for (Move& move : step.moves) {
      resolve(move.from);
      resolve(move.to);
    }
    if (step.kind != Step::Kind::next) continue;
    std::erase_if(step.moves, [&](const Move& move) {
      return move.from.buffer == move.to.buffer &&
             plan.shapes[move.from.shape].value->type.same_shape(plan.shapes[move.to.shape].value->type);
    });
  }
  std::for_each(plan.outputs.begin(), plan.outputs.end(), resolve);
}

}  // namespace

bool has_only_size(const Buffer& buffer, const Value& value) {
  const std::optional<Dim> bytes = storage_bytes(value);
  return buffer.kind == Buffer::Kind::temporary && buffer.unsized == nullptr && bytes && is_early_size(*bytes) &&
         buffer.sizes == Dims{*bytes};
}

void share_buffers(Plan& plan) {
  find_lifetimes(plan);
  if (plan.devices.size() == 1 && !plan.preserves_inputs) {
    plan_column_views(plan);
    find_band_chains(plan);
  }
  work_in_place(plan);
  update_carried_in_place(plan);
  write_into_outputs(plan);
  // Streams track whole buffers, and would take the writers of two parts for a conflict.
  if (plan.devices.size() == 1) {
    for (const Index position : write_into_concats(plan)) plan.steps[position].kind = Step::Kind::shapes;
  }
  find_updated_inputs(plan);
  resolve_merged_buffers(plan);
}

}  // namespace treadle
