// The tiny kernels that choose the next step and hand values from one part of the plan to another.
#include <algorithm>

#include "base/container.h"
#include "base/fail.h"
#include "ops/control/declared_rows.h"
#include "runtime/executor.h"

namespace treadle {
namespace {

void require_one_element(const TensorView& tensor, std::string_view role) {
  if (tensor.size() != 1)
    fail<InputError>("its {} must have one element, but has the shape {}", role, to_string(tensor.shape));
}

}  // namespace

Index Executor::run_control(Index position) {
  using Kind = Step::Kind;
  const Step& step = plan_.steps[position];
  switch (step.kind) {
    case Kind::copy: queue_copy(step); break;
    case Kind::fail: throw InputError(step.failure->reason);
    case Kind::condition: constructs_[step.construct].choice = choose_branch(step); break;
    case Kind::choose: {
      const ConstructState& state = constructs_[step.construct];
      const bool starts_loop =
          state.iteration == 0 && state.choice == 0 && plan_.constructs[step.construct].exit != none;
      return starts_loop ? step.targets.back() : step.targets[state.choice];
    }
    case Kind::done:
      for (const Move& move : step.moves) hand_over(move, step.node);
      return step.targets[0];
    case Kind::enter: enter_loop(step); break;
    case Kind::append: append_rows(step); break;
    case Kind::next:
      continue_loop(step);
      strings_.collect_if_due(position);
      return step.targets[0];
    case Kind::exit: finish_stacks(step); break;
    default: break;
  }
  return position + 1;
}

bool Executor::is_true(Operand condition) const {
  const ShapeState& state = shapes_[condition.shape];
  if (condition.dtype == DType::boolean && state.bytes == 1) return *memory_.address(condition.buffer) != std::byte{0};
  const TensorView tensor = view_of(condition);
  require_one_element(tensor, "condition");
  return element_as<double>(tensor) != 0;
}

// A loop goes on with choice 0, and ends with 1.
int64_t Executor::choose_branch(const Step& step) const {
  const Construct& construct = plan_.constructs[step.construct];
  if (step.test == Step::Test::loop_state) {
    const ConstructState& state = constructs_[step.construct];
    return state.iteration < state.trip_count && *memory_.address(construct.condition.buffer) != std::byte{0} ? 0 : 1;
  }
  const TensorView selector = view_of(step.selector);
  if (step.test == Step::Test::case_index) {
    require_one_element(selector, "index");
    return static_cast<int64_t>(
        std::min<uint64_t>(element_as<int64_t>(selector), construct.node->subgraphs().size() - 1));
  }
  if (step.test == Step::Test::any_tensor && selector.size() != 1) return selector.size() > 0 ? 0 : 1;
  return is_true(step.selector) ? 0 : 1;
}

void Executor::hand_over(const Move& move, const Node* owner) {
  const ShapeState& source = shapes_[move.from.shape];
  set_shape(move.to, source.shape, owner);
  if (move.from.buffer == move.to.buffer) return;
  memory_.reserve(move.to.buffer, source.bytes);
  streams_.copy(plan_.buffers[move.to.buffer].space, memory_.address(move.to.buffer),
                plan_.buffers[move.from.buffer].space, memory_.address(move.from.buffer), source.bytes);
}

void Executor::queue_copy(const Step& step) {
  const Move& move = step.moves[0];
  const ShapeState& source = shapes_[move.from.shape];
  set_shape(move.to, source.shape);
  memory_.reserve(move.to.buffer, source.bytes);
  streams_.queue_copy(step.stream, device_tensors_.space_of(move.to.buffer), memory_.address(move.to.buffer),
                      device_tensors_.space_of(move.from.buffer), memory_.address(move.from.buffer), source.bytes);
  if (step.event != none) streams_[step.stream]->record(streams_.event(step.event));
}

void Executor::enter_loop(const Step& step) {
  const Construct& loop = plan_.constructs[step.construct];
  ConstructState& state = constructs_[step.construct];
  state = {.trip_count = Interval::highest};
  if (loop.trip_count) {
    require_one_element(view_of(loop.trip_count), "trip count");
    state.trip_count = element_as<int64_t>(view_of(loop.trip_count));
  }
  if (loop.iteration) {
    *view_of(loop.iteration).as<int64_t>() = 0;
    *view_of(loop.condition).as<bool>() = !loop.first_condition || is_true(loop.first_condition);
  }
  for (const Move& move : step.moves) hand_over(move, step.node);
}

void Executor::continue_loop(const Step& step) {
  const Construct& loop = plan_.constructs[step.construct];
  // The moves may overwrite the condition, and may read the loop's own parameters.
  const bool goes_on = !step.selector || is_true(step.selector);
  for (const Move& move : step.moves) hand_over(move, step.node);
  const int64_t iteration = ++constructs_[step.construct].iteration;
  if (loop.iteration) {
    *reinterpret_cast<int64_t*>(memory_.address(loop.iteration.buffer)) = iteration;
    *reinterpret_cast<bool*>(memory_.address(loop.condition.buffer)) = goes_on;
  }
  check_interruption();
}

void Executor::append_rows(const Step& step) {
  const auto rows = static_cast<size_t>(constructs_[step.construct].iteration);
  for (const Move& move : step.moves) {
    const ShapeState& row = shapes_[move.from.shape];
    const Operand seen{move.row_shape, none, move.from.dtype};
    size_t offset = rows * row.bytes;
    if (seen.dtype == DType::container) {
      // Joining the bytes of sequences joins the sequences, so what is kept of the rows is their total length.
      offset = rows > 0 ? shapes_[seen.shape].bytes : 0;
      set_shape(seen, Shape{static_cast<int64_t>(offset + row.bytes)});
    } else if (rows == 0) {
      set_shape(seen, row.shape);
    } else if (row.shape != shapes_[move.row_shape].shape) {
      fail<InputError>("a stacked output has the shape {} in iteration {}, but had {} before", to_string(row.shape),
                       rows, to_string(shapes_[move.row_shape].shape));
    }
    const Index space = plan_.buffers[move.to.buffer].space;
    memory_.reserve(move.to.buffer, offset + row.bytes, offset);
    streams_.copy(space, memory_.address(move.to.buffer) + offset, space, memory_.address(move.from.buffer), row.bytes);
    if (seen.dtype == DType::container)
      link_items(memory_.address(move.to.buffer), static_cast<int64_t>(offset),
                 static_cast<int64_t>(offset + row.bytes));
  }
}

void Executor::finish_stacks(const Step& step) {
  const int64_t rows = constructs_[step.construct].iteration;
  if (rows == 0) evaluate_all(plan_.constructs[step.construct].program);
  for (const Move& move : step.moves) {
    Shape shape{rows};
    if (rows > 0) {
      if (move.to.dtype == DType::container) shape.clear();
      shape.append(shapes_[move.row_shape].shape);
    } else {
      // With no row to go by, the sizes that only a row would tell are those that the body declares, or else 0.
      const Type& type = plan_.shapes[move.to.shape].value->type;
      const std::span<const int64_t> declared = declared_row(step.node->attributes, &move - step.moves.data());
      if (!type.has_rank) shape.append(declared);
      for (size_t axis = 1; axis < type.shape.size(); ++axis) {
        const Dim dim = type.shape[axis];
        const int64_t stated = declared.size() + 1 == type.shape.size() ? declared[axis - 1] : 0;
        shape.push_back(step.node->findings().owns(dim) ? stated : value_of(dim, values_));
      }
    }
    set_shape(move.to, shape, step.node);
  }
}

}  // namespace treadle
