// Pools over sliding windows and over whole planes, and MaxUnpool.
#include <cmath>
#include <cstring>

#include "ops/definition.h"
#include "ops/neural/formula.h"
#include "ops/neural/shape_checks.h"
#include "ops/neural/window.h"
#include "ops/tensor/bytes.h"
#include "ops/work_meter.h"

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

// Calls `visit` with the offset of each element that is not padding, in the window of the output at `position`.
// Returns the number of turns that its loops took.
template <class Visit>
int64_t visit_window(std::span<const WindowAxis> axes, const int64_t* position, int64_t outer, const Visit& visit) {
  const WindowAxis& axis = axes.front();
  const IndexRange taps = axis.taps_inside(*position);
  int64_t turns = taps.size();
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const int64_t offset = outer * axis.input + axis.position(*position, tap);
    if (axes.size() == 1) {
      visit(offset);
    } else {
      turns += visit_window(axes.subspan(1), position + 1, offset, visit);
    }
  }
  return turns;
}

// The window of one output of a pool.
struct PoolCursor {
  Window window;
  // The output's offset, its plane, and its spatial position.
  int64_t output = 0;
  int64_t plane = 0;
  Shape position;
  WorkMeter meter;

  explicit PoolCursor(const Launch& op) : window(pool_window(op)), position(window.size(), 0), meter(op) {}

  template <class Visit>
  void for_each_input(const Visit& visit) {
    meter.add(visit_window(window, position.data(), plane, visit));
  }
  void advance() {
    ++output;
    for (size_t axis = window.size(); axis-- > 0; position[axis] = 0) {
      if (++position[axis] < window[axis].output) return;
    }
    ++plane;
  }
};

// Sets each element of the first output to what `pool` makes of its window.
template <class Pool>
void pool_each_window(const Launch& op, const Pool& pool) {
  const Elements<double> result(op.output(0));
  const int64_t count = op.output(0).size();
  for (PoolCursor cursor(op); cursor.output < count; cursor.advance()) result.set(cursor.output, pool(cursor));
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
  const TensorView x = op.input(0);
  const Elements<double> input(x);
  auto* indices = op.output(1).as<int64_t>();
  const bool is_column_major = op.attributes().flag("storage_order");
  // A window of nothing but padding gives the lowest number of the type.
  const double lowest = dtypes::floats.contains(x.dtype) ? -HUGE_VAL : (x.dtype == DType::int8 ? -128 : 0);
  pool_each_window(op, [&](PoolCursor& cursor) {
    double maximum = lowest;
    if (indices == nullptr) {
      // Only the test for NaN is a branch, and that is easy to predict.
      cursor.for_each_input([&](int64_t offset) {
        const double value = input[offset];
        maximum = std::max(maximum, value);
        if (std::isnan(value)) [[unlikely]]
          maximum = value;
      });
      return maximum;
    }
    int64_t place = -1;
    cursor.for_each_input([&](int64_t offset) {
      const double value = input[offset];
      if (place >= 0 && (value <= maximum || std::isnan(maximum))) return;
      maximum = value;
      place = offset;
    });
    indices[cursor.output] = is_column_major && place >= 0 ? column_major_offset(x, place) : place;
    return maximum;
  });
}

void run_average_pool(Launch& op) {
  const Elements<double> input(op.input(0));
  const bool counts_padding = op.attributes().flag("count_include_pad");
  pool_each_window(op, [&](PoolCursor& cursor) {
    double sum = 0;
    cursor.for_each_input([&](int64_t offset) { sum += input[offset]; });
    double count = 1;
    for (size_t position = 0; position < cursor.window.size(); ++position) {
      const WindowAxis& axis = cursor.window[position];
      const int64_t index = cursor.position[position];
      count *= static_cast<double>(counts_padding ? axis.padded_tap_count(index) : axis.taps_inside(index).size());
    }
    return sum / std::max(count, 1.0);
  });
}

void run_lp_pool(Launch& op) {
  const Elements<double> input(op.input(0));
  const auto power = static_cast<double>(op.attributes().integer("p"));
  pool_each_window(op, [&](PoolCursor& cursor) {
    double sum = 0;
    cursor.for_each_input([&](int64_t offset) {
      const double size = std::abs(input[offset]);
      sum += power == 2 ? size * size : std::pow(size, power);
    });
    return std::pow(sum, 1 / power);
  });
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
  const TensorView x = op.input(0);
  const auto* places = op.input(1).as<int64_t>();
  const int64_t size = y.size();
  clear_run(y, 0, size);
  with_element_size(x.dtype, [=, count = x.size()](auto element) {
    for (int64_t index = 0; index < count; ++index) {
      if (places[index] < 0 || places[index] >= size)
        fail<KernelError>("index {} lies outside the output {}", places[index], to_string(y.shape));
      std::memcpy(y.as<std::byte>() + places[index] * element, x.as<std::byte>() + index * element, element);
    }
  });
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
