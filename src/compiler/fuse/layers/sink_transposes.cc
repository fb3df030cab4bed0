// Moves Transposes past nodes that work alike in any order of axes. Models converted from TensorFlow have such nodes
// between two Transposes that undo each other, around every convolution.
//
// A region is a connected set of such nodes that read only constants, each other, and Transposes of one permutation.
// It moves whole or not at all, since a Transpose left in its middle would cut an element-wise chain in two.
#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <unordered_set>

#include "compiler/fuse/layers/layer_patterns.h"
#include "ops/tensor/permutation.h"

namespace treadle {
namespace {

bool is_transposition(const Node* node) {
  return node != nullptr && node->op() == "Transpose" && node->input(0)->type.has_rank;
}

Shape order_of(const Node& transpose) { return transpose_order(transpose.attributes, transpose.input(0)->type.rank()); }

// The permutation of one Transpose that does the work of `first` and then `second`.
Shape composed(const Shape& first, Shape second) {
  for (int64_t& axis : second) axis = first[axis];
  return second;
}

// How many of a node's first inputs hold its data. This must not depend on their types, which change while a region
// moves: a node that is built anew may know more of its shape, or know it by other symbols.
size_t count_data_inputs(const Node& node) {
  return node.op() == "Split" || node.op() == "Pad" ? 1 : node.inputs().size();
}

bool lets_transposes_pass(const Node& node) {
  const auto is_ordinary = [](const Value* output) {
    return output->type.has_rank && !output->type.elements && dtypes::convertible.contains(output->type.dtype);
  };
  if (!std::ranges::all_of(node.outputs(), is_ordinary)) return false;
  if (node.op() == "Split" || node.op() == "Concat") return true;
  if (node.op() == "Pad") return node.input(1)->is_constant() && node.input(3) == nullptr;
  // A node that broadcasts all its inputs would leave more to transpose.
  const auto fills_output = [&](const Value* input) {
    return input != nullptr && !input->is_constant() && input->type.same_shape(node.output()->type);
  };
  return node.definition().is_elementwise && std::ranges::any_of(node.inputs(), fills_output);
}

bool is_same_in_any_order(const Value* value) {
  return value == nullptr || (value->type.is_static() && value->type.size() == 1);
}

struct TransposedRegion {
  Shape order;
  // The nodes stand in an order in which they can run.
  std::vector<Node*> members;
  std::unordered_set<const Node*> entries;
};

class RegionFinder {
 public:
  std::vector<TransposedRegion> find(Graph& partition, const TransposeLimits& limits) {
    std::vector<Node*> members;
    for (Node& node : partition.nodes()) {
      if (is_transposition(&node)) {
        links_[&node] = {&node, order_of(node)};
      } else if (const std::vector<const Node*> sources = transposed_sources(node);
                 !sources.empty() && limits.accepts(node)) {
        links_[&node] = {root_of(sources.front()), links_.at(sources.front()).order};
        for (const Node* source : sources) links_.at(root_of(source)).parent = root_of(&node);
        members.push_back(&node);
      }
    }
    std::vector<TransposedRegion> regions;
    std::unordered_map<const Node*, size_t> numbers;
    for (Node* member : members) {
      const auto [number, is_new] = numbers.emplace(root_of(member), regions.size());
      TransposedRegion& region = is_new ? regions.emplace_back() : regions[number->second];
      region.order = links_.at(member).order;
      region.members.push_back(member);
      for (const Node* source : transposed_sources(*member)) {
        if (is_transposition(source)) region.entries.insert(source);
      }
    }
    return regions;
  }

 private:
  // A link of the union-find forest.
  struct Link {
    const Node* parent;
    Shape order;
  };

  const Node* root_of(const Node* node) {
    while (links_.at(node).parent != node) node = links_.at(node).parent = links_.at(links_.at(node).parent).parent;
    return node;
  }

  // The producers of the node's data. There are none unless all have one permutation.
  std::vector<const Node*> transposed_sources(const Node& node) const {
    if (!lets_transposes_pass(node)) return {};
    std::vector<const Node*> sources;
    for (const Value* input : std::span(node.inputs()).first(count_data_inputs(node))) {
      if (is_same_in_any_order(input) || input->is_constant()) continue;
      const auto link = links_.find(input->producer());
      if (link == links_.end() || input->type.rank() != node.output()->type.rank()) return {};
      if (!sources.empty() && link->second.order != links_.at(sources.front()).order) return {};
      sources.push_back(input->producer());
    }
    return sources;
  }

  std::unordered_map<const Node*, Link> links_;
};

bool can_take_epilogue(const Value& value) {
  const Node* node = value.producer();
  return node != nullptr && value.only_user() != nullptr &&
         (is_layer(*node) || node->op() == "Conv" || node->op() == "ConvTranspose" || node->op() == "MatMul" ||
          node->op() == "Gemm");
}

bool pays_to_sink(const TransposedRegion& region) {
  const std::unordered_set<const Node*> members(region.members.begin(), region.members.end());
  const auto is_inside = [&](const Node* user) { return members.contains(user); };
  int64_t saved = 0;
  bool frees_epilogue = false;
  for (const Node* entry : region.entries) {
    const Value& value = *entry->output();
    if (value.is_graph_output() || !std::ranges::all_of(value.users(), is_inside)) continue;
    ++saved;
    frees_epilogue =
        frees_epilogue || (can_take_epilogue(*entry->input(0)) && value.users().front()->definition().is_elementwise);
  }
  bool cancels = false;
  for (const Node* member : region.members) {
    for (const Value* output : member->outputs()) {
      bool needs_transposing = output->is_graph_output();
      for (const Node* user : output->users()) {
        needs_transposing = needs_transposing || !(is_inside(user) || is_transposition(user));
        if (!is_transposition(user) || !std::ranges::is_sorted(composed(region.order, order_of(*user)))) continue;
        cancels = true;
        ++saved;
      }
      saved -= needs_transposing ? 1 : 0;
    }
  }
  return (cancels && saved > 0) || (frees_epilogue && saved >= 0);
}

// The constant that gives `constant`, broadcast to the rank of `order`, when it is transposed by that.
Tensor before_transposing(const Tensor& constant, const Shape& order) {
  Shape shape(order.size() - constant.shape().size(), 1);
  shape.append(constant.shape());
  Shape inverse = order;
  Shape new_shape = shape;
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) {
    inverse[order[axis]] = axis;
    new_shape[order[axis]] = shape[axis];
  }
  Tensor result = Tensor::uninitialized(constant.dtype(), new_shape);
  permuted_copy(shape, inverse, size_of(constant.dtype()), constant.data(), result.data());
  return result;
}

Value* add_transposition(Builder& graph, Value* value, const Shape& order) {
  return graph.add("Transpose", {value}, {{"perm", Integers(order.begin(), order.end())}});
}

// Replaces a node that reads Transposes with one that reads their inputs, and gives the Transposes of its results.
Values sink_past(Node& node, const Shape& order) {
  Builder graph(node);
  const int64_t rank = std::ssize(order);
  Values inputs = node.inputs();
  std::vector<Origin> origins;
  for (Value*& input : std::span(inputs).first(count_data_inputs(node))) {
    if (is_same_in_any_order(input)) continue;
    if (!input->is_constant()) origins = input->producer()->origins;
    input = input->is_constant() ? graph.constant(before_transposing(input->constant(), order))
                                 : input->producer()->input(0);
  }
  Attributes attributes = node.attributes;
  if (node.op() == "Concat" || node.op() == "Split")
    attributes.set({"axis", order[(attributes.integer("axis") + rank) % rank]});
  if (node.op() == "Pad") {
    const Integers pads = read_as<int64_t>(inputs[1]->constant());
    Integers permuted = pads;
    for (int64_t index = 0; index < 2 * rank; ++index)
      permuted[index / rank * rank + order[index % rank]] = pads[index];
    inputs[1] = graph.integers(permuted);
  }
  Values results = graph.add_node(node.op(), inputs, attributes, node.outputs().size()).outputs();
  if (!origins.empty()) graph.origins = origins;
  for (Value*& result : results) result = add_transposition(graph, result, order);
  replace_node(node, results);
  return results;
}

// The Transposes that this replaces stay in the graph, unused, and join `stale`.
void sink_region(const TransposedRegion& region, std::unordered_set<const Node*>& stale) {
  Values results;
  for (Node* member : region.members) std::ranges::copy(sink_past(*member, region.order), std::back_inserter(results));
  // Merging waits until now, since a Transpose that leaves the region may also enter it again.
  for (const Value* result : results) {
    for (Node* user : std::vector(result->users())) {
      if (!is_transposition(user)) continue;
      Builder graph(*user);
      Value* source = result->producer()->input(0);
      const Shape order = composed(region.order, order_of(*user));
      user->graph().replace_uses(user->output(),
                                 std::ranges::is_sorted(order) ? source : add_transposition(graph, source, order));
      stale.insert(user);
    }
  }
  stale.insert(region.entries.begin(), region.entries.end());
}

bool borders_on(const TransposedRegion& region, const std::unordered_set<const Node*>& nodes) {
  const auto is_listed = [&](const Node* node) { return nodes.contains(node); };
  for (const Node* member : region.members) {
    for (const Value* output : member->outputs()) {
      if (std::ranges::any_of(output->users(), is_listed)) return true;
    }
  }
  return std::ranges::any_of(region.entries, is_listed);
}

}  // namespace

// A Transpose that ends one region may begin the next, which is then looked at anew in the next round.
void sink_transposes(Graph& partition, const TransposeLimits& limits) {
  for (bool has_changed = true; has_changed;) {
    std::unordered_set<const Node*> stale;
    for (const TransposedRegion& region : RegionFinder().find(partition, limits)) {
      if (!borders_on(region, stale) && pays_to_sink(region)) sink_region(region, stale);
    }
    has_changed = !stale.empty();
    partition.remove_unused();
  }
}

}  // namespace treadle
