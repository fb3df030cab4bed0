// Lowering control flow into jumps. A branch is: condition, choose, then for each branch pivot ... done, and join. A
// loop is: enter, [a While's condition graph], condition, choose, [invariant work], pivot ... append, next, and exit.
#include <algorithm>
#include <unordered_set>

#include "graph/infer.h"
#include "graph/structure.h"
#include "plan/lowering.h"

namespace treadle {
namespace {

// The nodes of a body that give the same results in every iteration.
std::unordered_set<const Node*> invariant_nodes(const Graph& body, size_t captures) {
  const std::unordered_set<const Value*> varying(body.inputs().begin(),
                                                 body.inputs().end() - static_cast<ptrdiff_t>(captures));
  std::unordered_set<const Node*> invariant;
  for (const Node& node : body.nodes()) {
    const auto stays = [&](const Value* input) {
      return input == nullptr ||
             (input->producer() != nullptr ? invariant.contains(input->producer()) : !varying.contains(input));
    };
    if (is_pure(node) && std::all_of(node.inputs().begin(), node.inputs().end(), stays)) invariant.insert(&node);
  }
  return invariant;
}

}  // namespace

Index Lowering::add_control_step(Step::Kind kind, std::vector<Move> moves) {
  return add_step({.kind = kind, .node = plan_.constructs[construct_].node, .moves = std::move(moves)});
}

void Lowering::forget_copies(size_t kept) {
  for (; copy_log_.size() > kept; copy_log_.pop_back()) copies_.erase(copy_log_.back());
}

// A move can cross between the host and a device, but not between two devices.
Move Lowering::move_between(Operand from, Operand to) {
  const bool crosses_devices = space_of(from) != space_of(to) && space_of(to) != host;
  return {crosses_devices ? operand_in(host, from) : from, to};
}

bool Lowering::open_subgraph(const Node& node, const Graph& subgraph) {
  if (subgraph.failure) {
    add_step({.kind = Step::Kind::fail, .node = &node, .failure = subgraph.failure.get()});
    return false;
  }
  require_plain(subgraph.outputs());
  for (size_t back = 1; back <= capture_count(node); ++back) {
    operands_[subgraph.inputs()[subgraph.inputs().size() - back]] = operand_of(node.input(node.inputs().size() - back));
  }
  return true;
}

void Lowering::lower_construct(const Node& node) {
  const size_t index = plan_.constructs.size();
  node.op() == "If" || node.op() == "Case" ? lower_branches(node) : lower_loop(node);
  Construct& construct = plan_.constructs[index];
  construct.is_pure = is_pure(node) && !node.outputs().empty();
  for (const Value* output : node.outputs()) {
    if (const auto result = operands_.find(output); result != operands_.end())
      construct.results.push_back(result->second.shape);
  }
}

void Lowering::lower_branches(const Node& node) {
  require_plain(node.inputs());
  require_plain(node.outputs());
  const Type& type = node.input(0)->type;
  const Step::Test test = node.op() == "Case"                        ? Step::Test::case_index
                          : node.attributes.flag("scalar_condition") ? Step::Test::single_element
                                                                     : Step::Test::any_tensor;
  Operand selector = operand_of(node.input(0));
  selector = type.has_rank && surely_differ(type.size(), 1) ? Operand{selector.shape, none, selector.dtype}
                                                            : operand_in(host, selector);

  const Index outer = construct_;
  plan_.constructs.push_back({.node = &node, .parent = outer});
  construct_ = static_cast<Index>(plan_.constructs.size() - 1);
  add_step({.kind = Step::Kind::condition, .test = test, .node = &node, .selector = selector});
  const Index choose = add_control_step(Step::Kind::choose);
  std::vector<Index> dones;
  for (const auto& branch : node.subgraphs()) {
    const Index pivot = add_control_step(Step::Kind::pivot);
    plan_.steps[choose].targets.push_back(pivot);
    if (!open_subgraph(node, *branch)) continue;
    const size_t outer_copies = copy_log_.size();
    const auto first_own_buffer = static_cast<Index>(plan_.buffers.size());
    for (const Node& inner : branch->nodes()) lower_node(inner);
    std::vector<Move> moves;
    std::unordered_set<Index> claimed;
    for (size_t index = 0; index < node.outputs().size(); ++index) {
      const Operand result = operand_of(branch->outputs()[index]);
      if (dones.empty()) {
        // The joined buffer needs room for each branch's result, and no more.
        const Index joined = define(*node.output(index), space_of(result)).buffer;
        plan_.buffers[joined] = {.space = space_of(result)};
      }
      const Operand joined = operands_.at(node.output(index));
      const Buffer& source = plan_.buffers[root_of(plan_, result.buffer)];
      const bool writes_in_place = result.buffer >= first_own_buffer && source.kind == Buffer::Kind::temporary &&
                                   source.space == space_of(joined) &&
                                   claimed.insert(root_of(plan_, result.buffer)).second;
      claimed.insert(joined.buffer);
      merge_buffers(
          plan_, writes_in_place ? result.buffer : add_buffer(buffer_for(*branch->outputs()[index], space_of(joined))),
          joined.buffer);
      moves.push_back(move_between(result, joined));
    }
    dones.push_back(add_control_step(Step::Kind::done, std::move(moves)));
    forget_copies(outer_copies);
  }
  const Index join = add_control_step(Step::Kind::join);
  for (const Index done : dones) plan_.steps[done].targets = {join};
  construct_ = outer;
}

// A carried value lives where the body makes it, so that iterations copy nothing between spaces.
Index Lowering::carried_space(const Value& initial, const Value* result) {
  while (result != nullptr && result->producer() != nullptr && result->producer()->definition().is_view)
    result = result->producer()->input(0);
  const auto bound = kernels_.find(result != nullptr ? result->producer() : nullptr);
  if (bound == kernels_.end()) return space_of(operand_of(&initial));
  const Values& outputs = result->producer()->outputs();
  const Residence residence =
      bound->second.kernel->output_residence(std::find(outputs.begin(), outputs.end(), result) - outputs.begin());
  return residence == Residence::host ? host : space_of(*bound->second.engine);
}

void Lowering::lower_loop(const Node& node) {
  require_plain(node.inputs());
  require_plain(node.outputs());
  const bool is_while = node.op() == "While";
  const Graph& body = *node.subgraphs().back();
  const size_t first = is_while ? 0 : 2;
  const size_t carried = body.inputs().size() - first - capture_count(node);
  Construct construct{.node = &node, .parent = construct_};
  if (!is_while) {
    if (node.input(0) != nullptr) construct.trip_count = operand_in(host, operand_of(node.input(0)));
    if (node.input(1) != nullptr) construct.first_condition = operand_in(host, operand_of(node.input(1)));
    construct.iteration = define(*body.inputs()[0], host, Buffer::Kind::scalars);
    construct.condition = define(*body.inputs()[1], host, Buffer::Kind::scalars);
  }
  const auto index = static_cast<Index>(plan_.constructs.size());
  std::vector<Move> entries;
  for (size_t position = 0; position < carried; ++position) {
    const Value& initial = *node.input(first + position);
    const Operand home = define(*node.output(position),
                                carried_space(initial, body.failure ? nullptr : body.outputs()[first / 2 + position]));
    plan_.buffers[home.buffer].loop = index;
    for (const auto& subgraph : node.subgraphs()) operands_[subgraph->inputs()[first + position]] = home;
    entries.push_back(move_between(operand_of(&initial), home));
  }
  plan_.constructs.push_back(construct);
  construct_ = index;
  const size_t outer_copies = copy_log_.size();
  plan_.constructs[index].repeat = add_control_step(Step::Kind::enter, std::move(entries)) + 1;

  Operand selector;
  if (is_while && open_subgraph(node, *node.subgraphs()[0])) {
    for (const Node& inner : node.subgraphs()[0]->nodes()) lower_node(inner);
    selector = operand_in(host, operand_of(node.subgraphs()[0]->outputs()[0]));
  }
  add_step({.kind = Step::Kind::condition,
            .test = is_while ? Step::Test::any_tensor : Step::Test::loop_state,
            .node = &node,
            .selector = selector});
  plan_.constructs[index].choose = add_control_step(Step::Kind::choose);
  lower_body(node, body, index);
  forget_copies(outer_copies);
  construct_ = construct.parent;
}

void Lowering::lower_body(const Node& node, const Graph& body, Index construct) {
  const size_t first_result = node.op() == "While" ? 0 : 1;
  const size_t carried = body.inputs().size() - 2 * first_result - capture_count(node);
  const bool is_sound = open_subgraph(node, body);
  // Invariant work stays behind the loop's condition, so it raises no error that the loop would not.
  const std::unordered_set<const Node*> invariant = invariant_nodes(body, capture_count(node));
  for (const Node& inner : body.nodes()) {
    if (is_sound && invariant.contains(&inner)) lower_node(inner);
  }
  if (first_waiting_task_ < plan_.tasks.size()) add_step({});
  const Index pivot = add_control_step(Step::Kind::pivot);
  for (const Node& inner : body.nodes()) {
    if (is_sound && !invariant.contains(&inner)) lower_node(inner);
  }

  std::vector<Move> rows;
  std::vector<Dim> row_dims;
  for (size_t position = carried; position < node.outputs().size(); ++position) {
    const Value* row = body.outputs()[first_result + position];
    const Operand source = is_sound ? operand_of(row) : Operand();
    rows.push_back({source, define(*node.output(position), is_sound ? space_of(source) : host), add_shape(*row)});
    const Dims& dims = node.output(position)->type.shape;
    std::copy_if(dims.begin(), dims.end(), std::back_inserter(row_dims),
                 [&](Dim dim) { return !node.findings().owns(dim); });
  }
  if (is_sound && !rows.empty()) add_control_step(Step::Kind::append, rows);

  std::vector<Move> updates;
  for (size_t position = 0; is_sound && position < carried; ++position) {
    const Value& result = *body.outputs()[first_result + position];
    const Operand home = operands_.at(node.output(position));
    Operand source = operand_of(&result);
    // Carried values update together, so one that is read from another's place is set aside first.
    if (plan_.buffers[source.buffer].loop == construct && source.buffer != home.buffer) {
      const Operand aside{add_shape(result), add_buffer(buffer_for(result, space_of(source))), source.dtype};
      add_step({.kind = Step::Kind::copy, .node = &node, .moves = {{source, aside}}});
      source = aside;
    }
    updates.push_back(move_between(source, home));
  }
  const bool tests_result = is_sound && plan_.constructs[construct].first_condition;
  const Operand selector = tests_result ? operand_in(host, operand_of(body.outputs()[0])) : Operand();
  Construct& loop = plan_.constructs[construct];
  loop.pivot = pivot;
  loop.next = add_step({.kind = Step::Kind::next,
                        .node = &node,
                        .selector = selector,
                        .moves = std::move(updates),
                        .targets = {loop.repeat}});
  for (Move& row : rows) row.from = {};
  loop.exit = add_control_step(Step::Kind::exit, std::move(rows));
  loop.program = expressions_in(row_dims, /*late_only=*/true);
  plan_.steps[loop.choose].targets = {loop.pivot, loop.exit, loop.choose + 1};
}

}  // namespace treadle
