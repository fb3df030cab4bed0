// Convolutions and pools work channels last, and each node after them does too if its kernel can. The graph is valid
// after every step: a value that goes channels last gets a Reformat to plain, which its users bypass one by one.
#include <algorithm>
#include <unordered_map>

#include "engine_interface/channels_last.h"
#include "ops/tensor/stored_transpose.h"
#include "treadle/extend/layer.h"
#include "treadle/extend/passes.h"

namespace treadle {
namespace {

using Acceptance = std::function<bool(const Node&)>;

bool is_convolution(const Node& node) {
  return node.op() == fused_convolution || node.op() == "Conv" || node.op() == "ConvTranspose";
}

// Narrow groups have their own kernel, which reads and writes only channels last.
bool has_groups(const Node& node) { return is_convolution(node) && node.attributes.integer("group") > 1; }

bool is_pool(const Node& node) { return node.op() == "MaxPool" || node.op() == "AveragePool"; }

// A value of its own, since other nodes may read the same data in another format.
Value* stored_as(const Value& constant, StorageFormat format) {
  Value* stored = constant.graph().add_constant(constant.constant(), constant.name);
  stored->format = std::move(format);
  return stored;
}

// The channels-last value that a plain one is a copy of, or null.
Value* channels_last_source(const Value* value) {
  const Node* reformat = value != nullptr ? value->produced_by("Reformat") : nullptr;
  return reformat != nullptr && is_channels_last(*reformat->input(0)) ? reformat->input(0) : nullptr;
}

// Gives a node these inputs and this format for its outputs, if it is acceptable then.
bool try_operands(Node& node, const Values& inputs, const StorageFormat& output_format,
                  const Acceptance& is_acceptable) {
  const auto set_operands = [&](const Values& values, const StorageFormat& format) {
    for (size_t index = 0; index < values.size(); ++index) node.set_input(index, values[index]);
    for (Value* output : node.outputs()) output->format = output->type.rank() == 0 ? StorageFormat() : format;
  };
  const Values old_inputs = node.inputs();
  const StorageFormat old_format = node.output()->format;
  set_operands(inputs, output_format);
  if (is_acceptable(node)) return true;
  set_operands(old_inputs, old_format);
  return false;
}

// Such a view has its source's bytes in the channels-last format too.
bool regroups_only_spatial_axes(const Node& view) {
  const Type& from = view.input(0)->type;
  const Type& to = view.output()->type;
  return from.dim(0) == to.dim(0) && from.dim(1) == to.dim(1);
}

class LayoutChooser {
 public:
  explicit LayoutChooser(const LayoutLimits& limits) : limits_(limits) {}

  void choose(Node& node) {
    if (node.op() == fused_linear) {
      try_operands(node, with_packed_weights(node, node.inputs()), {}, limits_.accepts);
    } else if (is_convolution(node)) {
      choose_for_convolution(node);
    } else if (is_pool(node)) {
      try_channels_last(node, {image(node.input(0), node)}, limits_.accepts);
    } else if (node.op() == "Shape") {
      if (Value* source = channels_last_source(node.input(0))) node.set_input(0, source);
    } else if (node.definition().is_view) {
      follow_view(node);
    } else if (!spare_transposition(node) && std::ranges::any_of(node.inputs(), channels_last_source)) {
      follow_inputs(node);
    }
  }

 private:
  Values with_packed_weights(const Node& node, Values inputs) const {
    for (const size_t index : {layer_input::weights, layer_input::weight_scales, layer_input::weight_zero_points}) {
      if (is_layer(node) && index < inputs.size() && inputs[index] != nullptr && inputs[index]->is_constant()) {
        StorageFormat format = limits_.packed_format(node, index);
        if (format != inputs[index]->format) inputs[index] = stored_as(*inputs[index], std::move(format));
      }
    }
    return inputs;
  }

  void choose_for_convolution(Node& node) {
    Values inputs = node.inputs();
    inputs[0] = image(inputs[0], node);
    for (size_t index = layer_input::first_operand; index < inputs.size(); ++index) {
      if (spread_of(node, index) == Spread::full) inputs[index] = image(inputs[index], node);
    }
    if (!try_channels_last(node, with_packed_weights(node, inputs), limits_.accepts))
      try_channels_last(node, inputs, limits_.accepts);
  }

  static void follow_view(Node& view) {
    Values inputs = view.inputs();
    inputs[0] = channels_last_source(inputs[0]);
    if (inputs[0] != nullptr) try_channels_last(view, inputs, regroups_only_spatial_axes);
  }

  // A Transpose between channels first and channels last moves nothing if the formats differ as its axes do.
  static bool spare_transposition(Node& node) {
    if (node.op() != "Transpose") return false;
    Value* source = channels_last_source(node.input(0));
    const Values inputs = {source != nullptr ? source : node.input(0)};
    return try_operands(node, inputs, {}, moves_no_element) || try_channels_last(node, inputs, moves_no_element);
  }

  void follow_inputs(Node& node) {
    Values as_they_are = node.inputs();
    int64_t rank = 0;
    for (Value*& input : as_they_are) {
      if (Value* source = channels_last_source(input)) {
        input = source;
        rank = std::max(rank, source->type.rank());
      } else if (input != nullptr && input->is_constant() && node.definition().is_elementwise) {
        input = image(input, node);
      }
    }
    const auto has_rank = [&](const Value* value) { return value != nullptr && value->type.rank() == rank; };
    // DynamicQuantizeLinear also gives scalars, which stay plain.
    const auto is_image_or_scalar = [&](const Value* value) { return has_rank(value) || value->type.rank() == 0; };
    // After a Transpose the second axis no longer holds the channels.
    if (node.op() != "Transpose" && std::ranges::all_of(node.outputs(), is_image_or_scalar)) {
      if (try_channels_last(node, as_they_are, limits_.accepts)) return;
      Values converted = node.inputs();
      for (Value*& input : converted) input = has_rank(input) ? image(input, node) : input;
      if (try_channels_last(node, converted, limits_.accepts)) return;
    }
    try_operands(node, as_they_are, {}, limits_.accepts);
  }

  static bool try_channels_last(Node& node, const Values& inputs, const Acceptance& is_acceptable) {
    const int64_t rank = node.output()->type.rank();
    // What shape arithmetic computes is always plain.
    if (rank < 3 || node.output()->type.elements) return false;
    if (!try_operands(node, inputs, StorageFormat::channels_last(rank), is_acceptable)) return false;
    for (Value* output : node.outputs()) {
      if (output->format.is_plain()) continue;
      Value* plain = Builder(node).add("Reformat", {output});
      node.graph().replace_uses(output, plain);
      plain->producer()->set_input(0, output);
      node.graph().adopt(node, plain->producer());
    }
    return true;
  }

  // The same value channels last, if its rank allows that.
  Value* image(Value* value, Node& user) {
    if (value == nullptr || value->type.rank() < 3 || !value->format.is_plain()) return value;
    if (Value* source = channels_last_source(value)) return source;
    Value*& image = images_[value];
    if (image == nullptr) {
      image = value->is_constant() ? stored_as(*value, {}) : Builder(user).add("Reformat", {value});
      image->format = StorageFormat::channels_last(value->type.rank());
    }
    return image;
  }

  const LayoutLimits& limits_;
  std::unordered_map<const Value*, Value*> images_;
};

// Lets a neighbour that moves the data anyway do the work of a Reformat.
void absorb_reformat(Node& reformat, const LayoutLimits& limits) {
  if (moves_no_element(reformat)) return;
  Value* from = reformat.input(0);
  Value* to = reformat.output();
  Node* producer = from->producer();
  const bool is_private = producer != nullptr && from->only_user() != nullptr && producer->outputs().size() == 1;
  if (is_private && !has_groups(*producer) && (to->format.is_plain() || producer->op() == "Transpose") &&
      try_operands(*producer, Values(producer->inputs()), to->format, limits.accepts)) {
    reformat.graph().replace_uses(to, from);
  } else if (Node* user = to->only_user(); user != nullptr && !has_groups(*user) &&
                                           (is_convolution(*user) || is_pool(*user)) && user->input(0) == to) {
    Values inputs = user->inputs();
    inputs[0] = from;
    try_operands(*user, inputs, StorageFormat(user->output()->format), limits.accepts);
  }
}

}  // namespace

void choose_layouts(Graph& partition, const LayoutLimits& limits) {
  LayoutChooser chooser(limits);
  for (Node* node : partition.snapshot()) chooser.choose(*node);
  partition.remove_unused();
  for (Node* node : partition.snapshot()) {
    if (node->op() == "Reformat") absorb_reformat(*node, limits);
  }
  partition.remove_unused();
}

}  // namespace treadle
