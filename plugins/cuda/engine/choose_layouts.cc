// Convolutions write their channels last. What follows them keeps that order for as long as its kernels can.
#include <algorithm>
#include <unordered_map>

#include "engine/kernel_table.h"
#include "engine/optimizer.h"
#include "treadle/extend/builder.h"

namespace treadle::cuda {
namespace {

Layouts layouts_of(const Node& node) {
  const KernelEntry* entry = find_kernel(node);
  return entry != nullptr ? entry->layouts : Layouts::plain;
}

// `value` in another format, made before `anchor`. A constant is rearranged when the model is saved.
Value* stored_as(const StorageFormat& format, Value* value, Node& anchor) {
  if (value->format == format) return value;
  Builder graph(anchor);
  Value* copy = value->is_constant() ? graph.constant(value->constant()) : graph.add(relayout_operator, {value});
  copy->format = format;
  return copy;
}

// The direct kernel has neighbouring threads on neighbouring filters: [taps..., channels, filters].
StorageFormat filters_last(int64_t rank) {
  StorageFormat format;
  for (int64_t axis = 2; axis < rank; ++axis) format.order.push_back(static_cast<int8_t>(axis));
  format.order.push_back(1);
  format.order.push_back(0);
  return format;
}

class LayoutChooser {
 public:
  // The kinds are read first, since a node's formats disagree while they are being set.
  explicit LayoutChooser(Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes()) layouts_[&node] = layouts_of(node);
  }

  void run() {
    for (Node* node : graph_.snapshot()) {
      if (layouts_.at(node) == Layouts::convolution) lay_out_convolution(*node);
      if (layouts_.at(node) == Layouts::any) follow_inputs(*node);
    }
    graph_.sort();
    graph_.remove_unused();
  }

 private:
  bool needs_plain(const Node* user) const { return layouts_.contains(user) && layouts_.at(user) == Layouts::plain; }
  bool is_needed_plain(const Value& value) const {
    return value.is_graph_output() ||
           std::ranges::any_of(value.users(), [&](const Node* user) { return needs_plain(user); });
  }

  void lay_out_convolution(Node& node) {
    Value* output = node.output();
    const int64_t rank = output->type.rank();
    const StorageFormat format = StorageFormat::channels_last(rank);
    node.set_input(1,
                   stored_as(node.attributes.integer("group") == 1 ? format : filters_last(rank), node.input(1), node));
    if (node.input(3) != nullptr) node.set_input(3, stored_as(format, node.input(3), node));
    output->format = format;
    if (is_needed_plain(*output)) add_plain_copy(node);
  }

  // The copy stands before the node until the graph is sorted.
  void add_plain_copy(Node& node) {
    Value* output = node.output();
    const std::vector<Node*> users = output->users();
    Value* plain = stored_as({}, output, node);
    for (Node* user : users) {
      if (needs_plain(user)) user->set_input(std::ranges::find(user->inputs(), output) - user->inputs().begin(), plain);
    }
    for (size_t index = 0; index < graph_.outputs().size(); ++index) {
      if (graph_.outputs()[index] == output) graph_.set_output(index, plain);
    }
    plain->name = std::exchange(output->name, {});
  }

  void follow_inputs(const Node& node) const {
    for (Value* output : node.outputs()) {
      const auto is_permuted = [&](const Value* input) {
        return input != nullptr && !input->format.is_plain() && input->type.rank() == output->type.rank();
      };
      const auto leader = std::ranges::find_if(node.inputs(), is_permuted);
      if (leader != node.inputs().end() && !is_needed_plain(*output)) output->format = (*leader)->format;
    }
  }

  Graph& graph_;
  std::unordered_map<const Node*, Layouts> layouts_;
};

}  // namespace

void choose_layouts(Graph& partition) { LayoutChooser(partition).run(); }

}  // namespace treadle::cuda
