#include "treadle/extend/descriptor.h"

#include <algorithm>

#include "treadle/error.h"
#include "treadle/extend/graph.h"

namespace treadle {
namespace {

NodeDescriptor describe_node(Inference& op) {
  NodeDescriptor node{op.attributes(), {}, {}, [&op](size_t input) { return op.data(input); }};
  for (size_t index = 0; index < std::max(op.input_count(), op.node().definition().inputs.size()); ++index) {
    if (!op.has_input(index)) {
      if (op.node().definition().input_slot(index).arity != Slot::Arity::variadic) node.inputs.emplace_back();
      continue;
    }
    Shape shape;
    Shape lowest;
    Shape highest;
    for (const Dim dim : op.input(index).shape) {
      shape.push_back(dim.is_constant() ? dim.value() : -1);
      lowest.push_back(std::max<int64_t>(dim.range().min, 0));
      highest.push_back(dim.range().max);
    }
    node.inputs.push_back({op.input(index).dtype, shape, lowest, highest});
  }
  for (size_t index = 0; index < op.output_count(); ++index) node.outputs.push_back({op.output(index).dtype});
  return node;
}

NodeDescriptor call_described(Inference& op, const DescriptorFunction& function) {
  NodeDescriptor node = describe_node(op);
  const size_t inputs = node.inputs.size();
  function(node);
  op.require(node.inputs.size() == inputs && node.outputs.size() == op.output_count(),
             "its shape function left {} inputs and {} outputs, but the node has {} and {}", node.inputs.size(),
             node.outputs.size(), inputs, op.output_count());
  return node;
}

const Shape& known_shape(Inference& op, const TensorDescriptor& output, size_t index) {
  if (!output.shape) op.fail("its shape function did not set output {}", index);
  op.require(std::all_of(output.shape->begin(), output.shape->end(), [](int64_t size) { return size >= 0; }),
             "its shape function gave output {} the shape {}, with a negative dimension", index, *output.shape);
  return *output.shape;
}

void set_from_shapes(Inference& op, const DescriptorFunction& shapes) {
  const NodeDescriptor node = call_described(op, shapes);
  for (size_t index = 0; index < op.output_count(); ++index) {
    const Shape& shape = known_shape(op, node.outputs[index], index);
    op.set_output(index, Dims(shape.begin(), shape.end()));
  }
}

void set_from_ranges(Inference& op, const DescriptorFunction& ranges, bool kernel_reports) {
  const NodeDescriptor node = call_described(op, ranges);
  for (size_t index = 0; index < op.output_count(); ++index) {
    const TensorDescriptor& output = node.outputs[index];
    op.require(output.min_shape.has_value() == output.max_shape.has_value(),
               "its range function gave output {} only one end of a range", index);
    const Shape& lowest = output.min_shape ? *output.min_shape : known_shape(op, output, index);
    const Shape& highest = output.max_shape ? *output.max_shape : lowest;
    op.require(lowest.size() == highest.size(),
               "its range function gave output {} the min {} and the max {}, of different rank", index, lowest,
               highest);
    Dims shape;
    for (size_t axis = 0; axis < lowest.size(); ++axis) {
      op.require(lowest[axis] >= 0 && lowest[axis] <= highest[axis],
                 "its range function gave output {} the min {}, which is negative or above the max {}", index, lowest,
                 highest);
      if (lowest[axis] == highest[axis]) {
        shape.push_back(lowest[axis]);
      } else {
        shape.push_back(kernel_reports ? op.data_dim(highest[axis]) : op.unknown_dim(highest[axis]));
      }
    }
    op.set_output(index, shape);
  }
}

}  // namespace

std::function<void(Inference&)> bridge(DescriptorFunction shapes, DescriptorFunction ranges) {
  if (!shapes && !ranges) throw ModelError("an operator needs a shape function or a range function");
  return [shapes = std::move(shapes), ranges = std::move(ranges)](Inference& op) {
    const OpDefinition& definition = op.node().definition();
    op.require(shapes || definition.shape_class == ShapeClass::bounded,
               "an operator with a range function alone must have the shape class bounded");
    bool has_shapes = true;
    bool has_values = true;
    for (size_t index = 0; index < op.input_count(); ++index) {
      if (!op.has_input(index)) continue;
      has_shapes = has_shapes && op.input(index).is_static();
      has_values = has_values && (!definition.input_slot(index).is_value_dependent || op.data(index));
    }
    if (shapes && has_shapes && has_values) return set_from_shapes(op, shapes);
    if (!ranges || !has_values) return;
    set_from_ranges(op, ranges, !shapes);
    // Asks for another call during the run, whose shapes give tighter answers than their ranges.
    if (!has_shapes) op.unknown_dim();
  };
}

}  // namespace treadle
