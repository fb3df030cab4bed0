// Makes the parts of a Concat, a Split or a Slice along the last stored axis strided views of the whole, and those of
// a Split along the first one dense views.
#include <algorithm>
#include <utility>

#include "ops/tensor/arguments.h"
#include "ops/tensor/slice.h"
#include "plan/stages.h"
#include "treadle/extend/pattern.h"
#include "treadle/extend/strides.h"

namespace treadle {
namespace {

// Narrower views would share each cache line with their neighbours.
constexpr int64_t min_row_bytes = 64;

// The origin axis that is stored last, or -1 if the value has no rows of a known length.
int64_t column_axis_of(const Value& value) {
  const StorageFormat& format = value.format;
  if (value.type.rank() < 2 || format.block_axis >= 0 || !format.inserted_axes.empty()) return -1;
  const int64_t axis = axis_stored_at(format, value.type.rank() - 1);
  return value.type.dim(axis).is_constant() ? axis : -1;
}

int64_t column_count_of(const Value& value) {
  const int64_t axis = column_axis_of(value);
  return axis >= 0 ? value.type.dim(axis).value() : 0;
}

// Whether the outputs of a Split lie one after another in its input.
bool splits_outermost_axis(const Node& split) {
  const Value& whole = *split.input(0);
  const auto differs = [&](const Value* part) { return part->format != whole.format || !part->type.is_static(); };
  if (!whole.type.is_static() || whole.type.rank() == 0 || !check_permuted_formats(split) ||
      std::ranges::any_of(split.outputs(), differs)) {
    return false;
  }
  const int64_t axis = from_front(split.attributes.integer("axis"), whole.type.rank());
  for (int64_t position = 0; axis_stored_at(whole.format, position) != axis; ++position) {
    if (whole.type.dim(axis_stored_at(whole.format, position)) != 1) return false;
  }
  return true;
}

class ViewPlanner {
 public:
  explicit ViewPlanner(Plan& plan) : plan_(plan), places_(plan.buffers.size()) {
    for (Index position = 0; position < plan.steps.size(); ++position) {
      const Step& step = plan.steps[position];
      for_each_access(plan, step, [&](const Access& access) {
        Place& place = places_[access.buffer];
        if (place.steps.empty() || place.steps.back() != position) place.steps.push_back(position);
        place.is_fixed |= step.kind != Step::Kind::launch || step.construct != none;
      });
    }
    for (const ShapeTask& task : plan.tasks) {
      for (const Operand operand : task.watched) fix(operand);
      for (const Operand operand : task.outputs) fix(task.fills || task.reports ? operand : Operand());
    }
    for (const Operand operand : plan.outputs) fix(operand);
  }

  // Going backwards, the last and widest of several Concats gets the parts that they share.
  void plan_views() {
    for (auto position = static_cast<Index>(plan_.steps.size()); position-- > 0;) consider(position);
    for (Index index = 0; index < plan_.buffers.size(); ++index) {
      if (places_[index].root != none) commit(index);
    }
  }

 private:
  struct Place {
    std::vector<Index> steps;
    // Something other than a kernel needs it dense.
    bool is_fixed = false;
    bool has_views = false;
    // For a view: the buffer that it lies in, and its first element there. A dense one has no pitch.
    Index root = none;
    int64_t column = 0;
    int64_t pitch = 0;
    int64_t element_size = 0;
  };

  struct Piece {
    Operand operand;
    int64_t column;
  };

  void fix(Operand operand) {
    if (operand.buffer != none) places_[root_of(plan_, operand.buffer)].is_fixed = true;
  }
  const Value& value_of(Operand operand) const { return *plan_.shapes[operand.shape].value; }
  Place& place_of(Operand operand) { return places_[root_of(plan_, operand.buffer)]; }

  bool is_movable(Operand operand) {
    return operand.buffer != none && !place_of(operand).is_fixed &&
           has_only_size(plan_.buffers[root_of(plan_, operand.buffer)], value_of(operand));
  }

  bool may_hold_views(Operand whole) {
    if (whole.buffer == none) return false;
    return place_of(whole).root != none ? place_of(whole).pitch != 0 : is_movable(whole);
  }

  bool may_become_view(Operand operand) {
    if (!is_movable(operand) || place_of(operand).root != none || place_of(operand).has_views) return false;
    const int64_t columns = column_count_of(value_of(operand));
    // A reshaped reader must see the same rows.
    const auto has_other_rows = [&](Operand use) {
      return use.buffer != none && &place_of(use) == &place_of(operand) &&
             (column_count_of(value_of(use)) != columns || use.dtype != operand.dtype);
    };
    return columns * static_cast<int64_t>(size_of(operand.dtype)) >= min_row_bytes &&
           std::ranges::none_of(place_of(operand).steps, [&](Index position) {
             const ShapeTask& task = plan_.tasks[plan_.steps[position].end_task - 1];
             return std::ranges::any_of(task.inputs, has_other_rows) ||
                    std::ranges::any_of(task.outputs, has_other_rows);
           });
  }

  Pitches pitches_at(Index position) {
    const ShapeTask& task = plan_.tasks[plan_.steps[position].end_task - 1];
    Pitches pitches;
    for (const Operand use : task.inputs) pitches.inputs.push_back(use.buffer != none ? place_of(use).pitch : 0);
    for (const Operand use : task.outputs) pitches.outputs.push_back(use.buffer != none ? place_of(use).pitch : 0);
    return pitches;
  }

  bool is_taken_everywhere(Operand view) {
    return std::ranges::all_of(place_of(view).steps, [&](Index position) {
      const Step& step = plan_.steps[position];
      const auto* taker = dynamic_cast<const ViewTaker*>(step.task.kernel.get());
      return taker != nullptr && taker->takes(*step.node, pitches_at(position));
    });
  }

  // Kernels may want several operands to have one pitch, so all views are tried together. Those that some kernel
  // refuses are dropped, until the others hold.
  void try_views(std::span<const Piece> pieces, Index root, int64_t first_column, int64_t pitch) {
    std::vector<Operand> tried;
    for (const auto& [operand, column] : pieces) {
      if (!may_become_view(operand)) continue;
      Place& place = place_of(operand);
      place.root = root;
      place.column = first_column + column;
      place.pitch = pitch;
      place.element_size = static_cast<int64_t>(size_of(operand.dtype));
      tried.push_back(operand);
    }
    const auto drop_if_refused = [&](Operand view) {
      if (is_taken_everywhere(view)) return false;
      place_of(view).root = none;
      place_of(view).pitch = 0;
      return true;
    };
    while (std::erase_if(tried, drop_if_refused) > 0) {
    }
    places_[root].has_views |= !tried.empty();
  }

  // Gives the parts of a step that joins or splits rows, or nothing.
  std::vector<Piece> pieces_of(const Node& node, const ShapeTask& task, const Value& whole) const {
    const int64_t axis = column_axis_of(whole);
    if (axis < 0 || whole.type.size() == whole.type.dim(axis)) return {};
    std::vector<Piece> pieces;
    int64_t column = node.op() == "Slice" ? first_sliced_position(node, axis).value_or(-1) : 0;
    if (node.op() != "Slice" && from_front(node.attributes.integer("axis"), whole.type.rank()) != axis) return {};
    for (const Operand part : node.op() == "Concat" ? task.inputs : task.outputs) {
      if (column < 0 || !part || value_of(part).format != whole.format || column_axis_of(value_of(part)) != axis)
        return {};
      pieces.push_back({part, column});
      column += column_count_of(value_of(part));
    }
    return pieces;
  }

  void consider(Index position) {
    Step& step = plan_.steps[position];
    if (step.kind != Step::Kind::launch || step.construct != none) return;
    const std::string& op = step.node->op();
    const ShapeTask& task = plan_.tasks[step.end_task - 1];
    // The parts have the whole's rows only once the node's checks have passed, which must be before the first step.
    if ((op != "Concat" && op != "Split" && op != "Slice") || task.runs_rule || !task.program.empty()) return;
    const Operand whole = op == "Concat" ? task.outputs[0] : task.inputs[0];
    if (op == "Split" && splits_outermost_axis(*step.node)) return consider_stretches(position);
    const std::vector<Piece> pieces = pieces_of(*step.node, task, value_of(whole));
    if (pieces.empty() || !may_hold_views(whole)) return;
    if (op == "Slice") return consider_slice(position, whole, pieces.front());
    const auto follows_first = [&](const Piece& piece) {
      const Place& first = place_of(pieces.front().operand);
      return piece.operand.buffer != none && first.pitch != 0 && place_of(piece.operand).pitch == first.pitch &&
             place_of(piece.operand).root == first.root &&
             place_of(piece.operand).column == first.column + piece.column;
    };
    if (pieces.front().operand.buffer != none && std::ranges::all_of(pieces, follows_first)) {
      const Place& first = place_of(pieces.front().operand);
      const Piece all{whole, 0};
      if (first.root != root_of(plan_, whole.buffer)) try_views({&all, 1}, first.root, first.column, first.pitch);
    } else if (const Place& place = place_of(whole); place.root != none) {
      try_views(pieces, place.root, place.column, place.pitch);
    } else {
      try_views(pieces, root_of(plan_, whole.buffer), 0, column_count_of(value_of(whole)));
    }
  }

  // Such parts are dense, so any kernel reads them where they lie, and the step goes.
  void consider_stretches(Index position) {
    const ShapeTask& task = plan_.tasks[plan_.steps[position].end_task - 1];
    const Operand whole = task.inputs[0];
    const auto is_free = [&](Operand operand) { return is_movable(operand) && place_of(operand).root == none; };
    const auto may_be_part = [&](Operand part) { return is_free(part) && !place_of(part).has_views; };
    if (!is_free(whole) || !dtypes::convertible.contains(whole.dtype) ||
        !std::ranges::all_of(task.outputs, may_be_part))
      return;
    int64_t start = 0;
    for (const Operand part : task.outputs) {
      Place& place = place_of(part);
      place.root = root_of(plan_, whole.buffer);
      place.column = std::exchange(start, start + value_of(part).type.size().value());
      place.element_size = static_cast<int64_t>(size_of(whole.dtype));
    }
    place_of(whole).has_views = true;
    plan_.steps[position].kind = Step::Kind::shapes;
  }

  // Its kernel knows of no views, so the step goes if its result becomes one.
  void consider_slice(Index position, Operand whole, const Piece& piece) {
    if (place_of(whole).root != none || piece.operand.buffer == none) return;
    std::vector<Index>& steps = place_of(piece.operand).steps;
    std::erase(steps, position);
    try_views({&piece, 1}, root_of(plan_, whole.buffer), 0, column_count_of(value_of(whole)));
    if (place_of(piece.operand).root != none) {
      plan_.steps[position].kind = Step::Kind::shapes;
    } else {
      steps.push_back(position);
    }
  }

  void commit(Index index) {
    const Place& place = places_[index];
    Buffer& view = plan_.buffers[index];
    Buffer& root = plan_.buffers[place.root];
    view.kind = Buffer::Kind::part;
    view.parent = place.root;
    view.offset = place.column * place.element_size;
    view.pitch = place.pitch;
    root.parts.push_back(index);
    root.first = std::min(root.first, view.first);
    root.last = std::max(root.last, view.last);
    if (place.pitch == 0) return;
    for (const Index position : place.steps) plan_.steps[position].pitches = pitches_at(position);
  }

  Plan& plan_;
  std::vector<Place> places_;
};

}  // namespace

void plan_column_views(Plan& plan) { ViewPlanner(plan).plan_views(); }

}  // namespace treadle
