// Lets the nodes between two quantised layers work on the integers.
#include <algorithm>
#include <array>

#include "compiler/fuse/layers/layer_patterns.h"
#include "compiler/fuse/layers/quantization_rewrites.h"
#include "ops/fused/quantize.h"

namespace treadle {
namespace {

// Such a window has no element to give.
bool may_pool_only_padding(const Node& pool) {
  const Attributes& attributes = pool.attributes;
  if (std::ranges::any_of(attributes.integers("dilations"), [](int64_t dilation) { return dilation != 1; }))
    return true;
  const Type& image = pool.input(0)->type;
  const Integers& kernel = attributes.integers("kernel_shape");
  const Integers& pads = attributes.integers("pads");
  for (size_t axis = 0; pads.size() == 2 * kernel.size() && axis < kernel.size(); ++axis) {
    const int64_t before = pads[axis];
    const int64_t after = pads[kernel.size() + axis];
    if (std::max(before, after) >= kernel[axis]) return true;
    const bool may_be_empty = image.shape.size() != kernel.size() + 2 || image.shape[axis + 2].range().min == 0;
    if (may_be_empty && before > 0 && (after >= kernel[axis] - before || attributes.flag("ceil_mode"))) return true;
  }
  return false;
}

// Whether each element of the results is one of the first input's, chosen by its place or by its order among others.
// Dequantising keeps that order, so it may as well come afterwards.
bool selects_from_first_input(const Node& node) {
  constexpr std::array<std::string_view, 14> movers{"DepthToSpace", "Expand",    "Flatten", "Gather",   "Identity",
                                                    "Reshape",      "Shape",     "Slice",   "Split",    "SpaceToDepth",
                                                    "Squeeze",      "Transpose", "Tile",    "Unsqueeze"};
  const Attributes& attributes = node.attributes;
  if (node.op() == "Resize") {
    return attributes.text("mode") == "nearest" &&
           attributes.text("coordinate_transformation_mode") != "tf_crop_and_resize";
  }
  if (node.op() != "MaxPool") return std::ranges::count(movers, node.op()) > 0;
  return node.outputs().size() == 1 && !may_pool_only_padding(node) &&
         size_of(node.input(0)->producer()->input(0)->type.dtype) == 1;
}

Node* dequantization_of(const Value* value) { return value != nullptr ? value->produced_by("Dequantize") : nullptr; }

// Gives the node the integers for its first `count` inputs, and dequantises its results instead.
void sink_dequantization(Node& node, size_t count) {
  const Node& source = *node.input(0)->producer();
  const Quantization quantization = Quantization::of(source);
  Values inputs = node.inputs();
  for (size_t index = 0; index < count; ++index) inputs[index] = inputs[index]->producer()->input(0);
  Builder graph(node);
  Values results = graph.add_node(node.op(), inputs, node.attributes, node.outputs().size()).outputs();
  graph.origins = source.origins;
  if (node.op() != "Shape") {
    for (Value*& result : results) result = quantization.dequantize(graph, result);
  }
  replace_node(node, results);
}

// Parts with scales of their own are requantised one by one, which the layers that make them can take in.
void hoist_quantization(Node& quantize, const Node& concat) {
  const Quantization quantization = Quantization::of(quantize);
  Builder graph(quantize);
  Values parts;
  for (Value* part : concat.inputs()) {
    const Node* source = dequantization_of(part);
    const bool cancels = source != nullptr && Quantization::of(*source) == quantization;
    parts.push_back(cancels ? source->input(0) : quantization.quantize(graph, part));
  }
  graph.origins = concat.origins;
  replace_node(quantize, {graph.add("Concat", parts, concat.attributes)});
}

void visit_quantize(Node& quantize) {
  const Value& x = *quantize.input(0);
  if (const Node* source = dequantization_of(&x);
      source != nullptr && Quantization::of(*source) == Quantization::of(quantize)) {
    return replace_node(quantize, {source->input(0)});
  }
  const Node* concat = x.only_user() != nullptr ? x.produced_by("Concat") : nullptr;
  if (concat != nullptr) hoist_quantization(quantize, *concat);
}

bool joins_equal_scales(const Node& node) {
  return node.op() == "Concat" && std::ranges::all_of(node.inputs(), [&](const Value* part) {
           const Node* source = dequantization_of(part);
           return source != nullptr && Quantization::of(*source) == Quantization::of(*node.input(0)->producer());
         });
}

}  // namespace

void keep_tensors_quantized(Graph& partition) {
  if (!is_pass_enabled(partition, "keep_tensors_quantized")) return;
  for (Node* node : partition.snapshot()) {
    if (node->op() == "Quantize") {
      visit_quantize(*node);
    } else if (dequantization_of(node->input(0)) != nullptr) {
      if (joins_equal_scales(*node)) {
        sink_dequantization(*node, node->inputs().size());
      } else if (selects_from_first_input(*node)) {
        sink_dequantization(*node, 1);
      }
    }
  }
  partition.remove_unused();
}

}  // namespace treadle
