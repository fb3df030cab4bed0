// Scan, which becomes a Loop before any type is known.
#include <algorithm>

#include "graph/structure.h"
#include "ops/control/control.h"
#include "rewrite/editing.h"

namespace treadle {
namespace {

int64_t scan_setting(const Node& node, std::string_view name, size_t index) {
  const Integers& settings = node.attributes.integers(name);
  return index < settings.size() ? settings[index] : 0;
}

Values scan_as_loop(Builder& builder, const Node& node) {
  const size_t captures = capture_count(node);
  const auto scanned = static_cast<size_t>(node.attributes.integer("num_scan_inputs"));
  const Values& inputs = node.inputs();
  if (node.subgraphs().size() != 1 || scanned < 1 || scanned > inputs.size() || captures > inputs.size() - scanned ||
      node.subgraphs()[0]->inputs().size() != inputs.size() || std::count(inputs.begin(), inputs.end(), nullptr) > 0 ||
      node.subgraphs()[0]->outputs().size() != node.outputs().size()) {
    fail<ModelError>("its inputs, its outputs, its body and num_scan_inputs do not fit together");
  }
  const size_t states = inputs.size() - captures - scanned;
  Value* length = builder.size_of_axis(inputs[states], scan_setting(node, "scan_input_axes", 0));
  Value* trips = builder.add("Squeeze", {length});
  Value* last = builder.add("Sub", {trips, builder.integer(1)});
  const Values initial(inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(states));
  Values results = builder.add_loop(trips, nullptr, initial, [&](Builder& body, const Values& parameters) {
    Values arguments = inputs;
    std::copy(parameters.begin() + 2, parameters.end(), arguments.begin());
    for (size_t index = 0; index < scanned; ++index) {
      const bool is_reversed = scan_setting(node, "scan_input_directions", index) != 0;
      Value* position = is_reversed ? body.add("Sub", {last, parameters[0]}) : parameters[0];
      arguments[states + index] = body.add("Gather", {inputs[states + index], position},
                                           {{"axis", scan_setting(node, "scan_input_axes", index)}});
    }
    Values outputs = inline_graph(*node.subgraphs()[0], arguments, body.graph(), nullptr);
    outputs.insert(outputs.begin(), parameters[1]);
    return outputs;
  });
  for (size_t index = 0; states + index < results.size(); ++index) {
    Value*& stacked = results[states + index];
    if (scan_setting(node, "scan_output_directions", index) != 0) {
      stacked = builder.add("Slice", {stacked, builder.integers({-1}), builder.integers({Interval::lowest}),
                                      builder.integers({0}), builder.integers({-1})});
    }
    if (const int64_t axis = scan_setting(node, "scan_output_axes", index); axis != 0) {
      stacked = builder.add("MoveFirstAxis", {stacked}, {{"to", axis}});
    }
  }
  return results;
}

}  // namespace

void add_scan_operators(Registry& registry) {
  const auto list = [](std::string_view name) { return optional_attribute(name, AttributeKind::integers); };
  registry.add_operator({
      .name = "Scan",
      .inputs = {variadic("states_and_scanned", dtypes::anything)},
      .outputs = {variadic("states_and_stacked", dtypes::anything)},
      .attributes = {{"captures", 0},
                     required_attribute("num_scan_inputs", AttributeKind::integer),
                     list("scan_input_axes"),
                     list("scan_input_directions"),
                     list("scan_output_axes"),
                     list("scan_output_directions")},
      .infer = [](Inference& op) { op.fail("a Scan can only be part of a model as it enters the compiler"); },
      .decompose = scan_as_loop,
      .accepts_unknown_rank = true,
  });
  // A Transpose that needs no rank to be stated.
  registry.add_operator({
      .name = "MoveFirstAxis",
      .inputs = {required("x", dtypes::tensors, 'T')},
      .outputs = {required("y", dtypes::tensors, 'T')},
      .attributes = {required_attribute("to", AttributeKind::integer)},
      .infer =
          [](Inference& op) {
            Dims shape = op.input(0).shape;
            const int64_t to = op.axis(op.attributes().integer("to"), op.input(0).rank());
            std::rotate(shape.begin(), shape.begin() + 1, shape.begin() + to + 1);
            op.set_output(0, shape);
          },
      .reference =
          [](Launch& op) {
            const TensorView x = op.input(0);
            const int64_t to = op.attributes().integer("to");
            const int64_t after = (to < 0 ? to + x.rank() : to) + 1;
            const Shape folded{x.dim(0), x.size(1, after), x.size(after, x.rank())};
            StorageFormat{.order = {1, 0, 2}}.pack({x.dtype, folded, x.data}, op.output(0).data);
          },
  });
}

}  // namespace treadle
