// Pools over sliding windows and over whole planes, and MaxUnpool.
#include <cmath>
#include <limits>

#include "ops/definition.h"
#include "ops/neural/formula.h"
#include "ops/neural/operators.h"
#include "ops/neural/shape_checks.h"
#include "ops/neural/window_runs.h"

namespace treadle {
namespace {

Dims pool_kernel(const Inference& op) {
  const Integers& kernel = op.attributes().integers("kernel_shape");
  return {kernel.begin(), kernel.end()};
}

void infer_pool(Inference& op) {
  if (op.attributes().has("p")) require_positive(op, "p");
  const Dims& input = require_rank_at_least(op, 0, 3);
  Dims shape{input[0], input[1]};
  shape.append(WindowSettings(op.attributes()).infer(op, spatial_dims(input), pool_kernel(op)));
  op.set_output(0, shape);
  op.set_output(1, shape);
}

Window pool_window(const Launch& op) {
  return WindowSettings(op.attributes()).place(op.input(0).shape.subspan(2), op.attributes().integers("kernel_shape"));
}

// Calls `visit(output, input)` with the offsets of each element of each window.
template <class Visit>
void visit_windows(const Launch& op, const Visit& visit) {
  const TensorView x = op.input(0);
  const int64_t input_area = x.size(2, x.rank());
  const int64_t area = op.output(0).size(2, x.rank());
  WorkMeter meter(op);
  const std::vector<WindowRun> runs = runs_of(meter, pool_window(op));
  for (int64_t plane = 0; plane < x.size(0, 2); ++plane) {
    for (const WindowRun& run : runs) {
      meter.add(run.count);
      for (int64_t index = 0; index < run.count; ++index) {
        visit(plane * area + run.output + index, plane * input_area + run.input + index * run.step);
      }
    }
  }
}

// The same element's offset when the spatial axes are stored in reverse order.
int64_t column_major_offset(const TensorView& x, int64_t offset) {
  int64_t reversed = 0;
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    reversed = reversed * x.dim(axis) + offset % x.dim(axis);
    offset /= x.dim(axis);
  }
  return offset * x.size(2, x.rank()) + reversed;
}

void run_max_pool(Launch& op) {
  const std::vector<double> input = read_as<double>(op.input(0));
  std::vector<double> maxima(op.output(0).size(), -std::numeric_limits<double>::infinity());
  std::vector<int64_t> places(maxima.size(), -1);
  visit_windows(op, [&](int64_t output, int64_t place) {
    const bool is_larger = !(input[place] <= maxima[output]) && !std::isnan(maxima[output]);
    if (is_larger || places[output] < 0) {
      maxima[output] = input[place];
      places[output] = place;
    }
  });
  write_from(maxima, op.output(0));
  if (!op.output(1)) return;
  if (op.attributes().flag("storage_order")) {
    for (int64_t& place : places) place = place < 0 ? place : column_major_offset(op.input(0), place);
  }
  write_from(places, op.output(1));
}

void run_average_pool(Launch& op) {
  const std::vector<double> input = read_as<double>(op.input(0));
  std::vector<double> sums(op.output(0).size());
  visit_windows(op, [&](int64_t output, int64_t place) { sums[output] += input[place]; });
  const Window window = pool_window(op);
  const bool counts_padding = op.attributes().flag("count_include_pad");
  for (size_t output = 0; output < sums.size(); ++output) {
    auto rest = static_cast<int64_t>(output);
    double count = 1;
    for (size_t position = window.size(); position-- > 0;) {
      const WindowAxis& axis = window[position];
      const int64_t index = rest % axis.output;
      count *= static_cast<double>(counts_padding ? axis.padded_tap_count(index) : axis.taps_inside(index).size());
      rest /= axis.output;
    }
    sums[output] /= std::max(count, 1.0);
  }
  write_from(sums, op.output(0));
}

void run_lp_pool(Launch& op) {
  const auto power = static_cast<double>(op.attributes().integer("p"));
  std::vector<double> input = read_as<double>(op.input(0));
  for (double& value : input) value = std::pow(std::abs(value), power);
  std::vector<double> sums(op.output(0).size());
  visit_windows(op, [&](int64_t output, int64_t place) { sums[output] += input[place]; });
  for (double& sum : sums) sum = std::pow(sum, 1 / power);
  write_from(sums, op.output(0));
}

OpDefinition window_pool(std::string name, std::vector<AttributeSlot> attributes, void (*reference)(Launch&),
                         DTypeSet dtypes = dtypes::floats) {
  attributes.emplace_back("ceil_mode", 0);
  return {
      .name = std::move(name),
      .inputs = {required("X", dtypes, 'T')},
      .outputs = {required("Y", dtypes, 'T')},
      .attributes = window_attributes(true, std::move(attributes)),
      .infer = infer_pool,
      .reference = reference,
  };
}

void infer_global_pool(Inference& op) {
  if (op.attributes().has("p")) require_positive(op, "p");
  Dims shape = require_rank_at_least(op, 0, 3);
  std::fill(shape.begin() + 2, shape.end(), 1);
  op.set_output(0, shape);
}

OpDefinition global_pool(std::string name, std::function<Values(Builder&, const Node&)> decompose) {
  return {
      .name = std::move(name),
      .inputs = {required("X", dtypes::floats, 'T')},
      .outputs = {required("Y", dtypes::floats, 'T')},
      .infer = infer_global_pool,
      .decompose = std::move(decompose),
  };
}

OpDefinition global_pool_by(std::string name, const char* reduction) {
  return global_pool(std::move(name), [reduction](Builder& graph, const Node& node) -> Values {
    return {graph.add(reduction, {node.input(0), axes_from(graph, node.input(0), 2)})};
  });
}

Values decompose_global_lp_pool(Builder& graph, const Node& node) {
  Value* x = node.input(0);
  return {
      graph.cast(lp_norm(graph, widen(graph, x), axes_from(graph, x, 2), node.attributes.integer("p")), x->type.dtype)};
}

Dims unpooled_shape(Inference& op) {
  const Dims& input = require_rank_at_least(op, 0, 3);
  Dims shape{input[0], input[1]};
  shape.append(WindowSettings(op.attributes()).infer_transposed(op, spatial_dims(input), pool_kernel(op)));
  return shape;
}

void infer_max_unpool(Inference& op) {
  const Dims natural = unpooled_shape(op);
  require_shape(op, 1, op.input(0).shape);
  op.set_output(0, op.has_input(2) ? listed_dims(op, 2, op.input(0).rank()) : natural);
}

void run_max_unpool(Launch& op) {
  const TensorView y = op.output(0);
  const std::vector<double> values = read_as<double>(op.input(0));
  std::vector<double> result(y.size());
  for (size_t index = 0; index < values.size(); ++index) {
    const int64_t place = op.input(1).as<int64_t>()[index];
    if (place < 0 || place >= y.size())
      fail<KernelError>("index {} lies outside the output {}", place, to_string(y.shape));
    result[place] = values[index];
  }
  write_from(result, y);
}

}  // namespace

void add_pools(Registry& registry) {
  OpDefinition max_pool =
      window_pool("MaxPool", {{"storage_order", 0}}, run_max_pool, dtypes::floats | DType::int8 | DType::uint8);
  max_pool.outputs.push_back(optional("Indices", DType::int64));
  registry.add_operator(std::move(max_pool));
  registry.add_operator(window_pool("AveragePool", {{"count_include_pad", 0}}, run_average_pool));
  registry.add_operator(window_pool("LpPool", {{"p", 2}}, run_lp_pool));

  registry.add_operator(global_pool_by("GlobalMaxPool", "ReduceMax"));
  registry.add_operator(global_pool_by("GlobalAveragePool", "ReduceMean"));
  OpDefinition global_lp_pool = global_pool("GlobalLpPool", decompose_global_lp_pool);
  global_lp_pool.attributes = {{"p", 2}};
  registry.add_operator(std::move(global_lp_pool));

  registry.add_operator({
      .name = "MaxUnpool",
      .inputs = {required("X", dtypes::floats, 'T'), required("I", DType::int64),
                 optional("output_shape", DType::int64).value_dependent()},
      .outputs = {required("output", dtypes::floats, 'T')},
      .attributes = {required_attribute("kernel_shape", AttributeKind::integers),
                     optional_attribute("pads", AttributeKind::integers),
                     optional_attribute("strides", AttributeKind::integers)},
      .infer = infer_max_unpool,
      .reference = run_max_unpool,
  });
}

}  // namespace treadle
