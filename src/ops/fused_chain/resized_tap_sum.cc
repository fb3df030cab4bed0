#include "ops/fused_chain/resized_tap_sum.h"

#include "ops/definition.h"
#include "ops/neural/resize_sampling.h"
#include "ops/neural/shape_checks.h"

namespace treadle {
namespace {

void infer_tap_sum(Inference& op) {
  const ResizeSettings settings(op.attributes());
  op.require(settings.mode != ResizeMode::cubic && !settings.antialias && settings.listed_axes.empty() &&
                 settings.coordinates != CoordinateMode::tf_crop_and_resize &&
                 settings.aspect_policy == AspectPolicy::stretch,
             "resizes only to the nearest or linearly, and plainly to its sizes");
  const int64_t side = op.attributes().integer("side");
  op.require(side == 1 || side == 3, "side is {}, not 1 or 3", side);
  const Dims& taps = require_rank(op, 0, 4);
  op.require(taps[1].is_constant() && taps[1].value() % (side * side) == 0,
             "{} channels are not {} taps of each filter", taps[1], side * side);
  require_shape(op, 1, {2});
  const Dims sizes = listed_dims(op, 1, 2);
  for (const size_t axis : {0, 1}) {
    op.require_at_most(min(sizes[axis], 1), taps[2 + axis], "cannot resize the empty axis {} to {}", 2 + axis,
                       sizes[axis]);
  }
  const Dims shape{taps[0], taps[1].value() / (side * side), sizes[0], sizes[1]};
  require_shape(op, 2, shape);
  op.set_output(0, shape);
}

Values decompose_tap_sum(Builder& graph, const Node& node) {
  Attributes resizing = node.attributes;
  resizing.erase("side");
  resizing.set({"axes", Integers{2, 3}});
  Value* y = graph.add("Resize", {node.input(0), nullptr, nullptr, node.input(1)}, resizing);
  if (node.attributes.integer("side") == 3) {
    const Dim channels = node.input(0)->type.has_rank ? node.input(0)->type.dim(1) : -1;
    if (!channels.is_constant() || channels.value() < 0) fail<ModelError>("the count of channels must be known");
    const int64_t filters = channels.value() / 9;
    Value* padded = graph.add("Pad", {y, graph.integers({0, 0, 1, 1, 0, 0, 1, 1})});
    Values terms;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const auto end = [](int64_t start) { return start == 2 ? Interval::highest : start - 2; };
      terms.push_back(graph.add(
          "Slice", {padded, graph.integers({tap * filters, tap / 3, tap % 3}),
                    graph.integers({(tap + 1) * filters, end(tap / 3), end(tap % 3)}), graph.integers({1, 2, 3})}));
    }
    y = graph.add("Sum", terms);
  }
  return {node.input(2) != nullptr ? graph.add("Add", {y, node.input(2)}) : y};
}

}  // namespace

void add_resized_tap_sum(Registry& registry) {
  // `taps` has an image of the output's channels for each tap of a window of `side` x `side`, row by row. Each is
  // resized to `sizes` and shifted as a convolution with that window and "same" padding would, and all are summed.
  OpDefinition sum{
      .name = "ResizedTapSum",
      .inputs = {required("taps", DType::float32), required("sizes", DType::int64).value_dependent(),
                 optional("residual", DType::float32)},
      .outputs = {required("y", DType::float32)},
      .attributes = registry.find_operator("Resize")->attributes,
      .infer = infer_tap_sum,
      .decompose = decompose_tap_sum,
  };
  sum.attributes.push_back(required_attribute("side", AttributeKind::integer));
  registry.add_operator(std::move(sum));
}

}  // namespace treadle
