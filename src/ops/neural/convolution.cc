// Conv and ConvTranspose.
#include "ops/neural/convolution.h"

#include <limits>

#include "base/strided_copy.h"
#include "ops/definition.h"
#include "ops/neural/matrix_product.h"
#include "ops/neural/operators.h"
#include "ops/neural/shape_checks.h"
#include "ops/neural/window_runs.h"

namespace treadle {
namespace {

int64_t checked_group_count(Inference& op, const Dims& weights) {
  constexpr int64_t most_groups = std::numeric_limits<int32_t>::max();
  const int64_t groups = require_positive(op, "group");
  op.require(groups <= most_groups, "group is {}, but must be at most {}", groups, most_groups);
  op.require_equal(floor_mod(weights[0], groups), 0, "the weights {} do not divide into {} groups", weights, groups);
  return groups;
}

int64_t checked_group_count(Inference& op, const Dims& input, const Dims& weights) {
  op.require(input.size() >= 3 && input.size() == weights.size(),
             "the input {} and the weights {} must have the same rank, of 3 or more", input, weights);
  return checked_group_count(op, weights);
}

Dims transposed_convolution_shape(Inference& op, const Dims& input, const Dims& weights) {
  const int64_t groups = checked_group_count(op, input, weights);
  op.require_equal(input[1], weights[0], "the input {} has {} channels, but the weights {} take {}", input, input[1],
                   weights, weights[0]);
  Dims shape{input[0], weights[1] * groups};
  shape.append(WindowSettings(op.attributes()).infer_transposed(op, spatial_dims(input), spatial_dims(weights)));
  return shape;
}

void infer_convolution(Inference& op, bool is_transposed) {
  const Type& weights = op.input(1);
  if (!all_ranks_known(op)) {
    // The weights alone give the rank and the channels, which keeps the nodes that follow out of run-time inference.
    if (weights.rank() < 3) return;
    const int64_t groups = checked_group_count(op, weights.shape);
    WindowSettings(op.attributes()).check(op, spatial_dims(weights.shape));
    Dims shape = op.unknown_dims(weights.rank());
    shape[1] = is_transposed ? weights.dim(1) * groups : weights.dim(0);
    op.set_output(0, shape);
    return;
  }
  const Dims shape =
      (is_transposed ? transposed_convolution_shape : convolution_shape)(op, op.input(0).shape, weights.shape);
  require_shape(op, 2, {shape[1]});
  op.set_output(0, shape);
}

// The input of each group is unfolded into a matrix [channels * taps, outputs], which its weights multiply.
template <class T>
void convolve_as(const Launch& op, const TensorView& x, const TensorView& w, const TensorView& bias,
                 const TensorView& y) {
  WorkMeter meter(op);
  const auto runs = runs_of(meter, WindowSettings(op.attributes()).place(x.shape.subspan(2), w.shape.subspan(2)));
  const int64_t groups = op.attributes().integer("group");
  const int64_t filters = w.dim(0) / groups;
  const int64_t channels = w.dim(1);
  const int64_t taps = w.size(2, w.rank());
  const int64_t input_area = x.size(2, x.rank());
  const int64_t area = y.size(2, y.rank());
  const std::vector<T> input = read_as<T>(x);
  const std::vector<T> weights = read_as<T>(w);
  std::vector<T> sums = biased_sums<T>(bias, y);
  // Padding is never written, so it stays zero from one group to the next.
  std::vector<T> unfolded(element_count(Shape{channels, taps, area}));
  for (int64_t group = 0; group < x.dim(0) * groups; ++group) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const T* plane = input.data() + (group * channels + channel) * input_area;
      for (const WindowRun& run : runs) {
        T* row = unfolded.data() + (channel * taps + run.tap) * area + run.output;
        for (int64_t index = 0; index < run.count; ++index) row[index] = plane[run.input + index * run.step];
      }
    }
    add_product(meter, weights.data() + group % groups * filters * channels * taps, unfolded.data(),
                sums.data() + group * filters * area, filters, channels * taps, area);
  }
  write_from(sums, y);
}

// Each output channel is a matrix [taps, inputs], folded onto its plane.
template <class T>
void convolve_transposed(Launch& op) {
  const TensorView x = op.input(0);
  const TensorView w = op.input(1);
  const TensorView y = op.output(0);
  WorkMeter meter(op);
  const auto runs =
      runs_of(meter, WindowSettings(op.attributes()).place_transposed(x.shape.subspan(2), w.shape.subspan(2)));
  const int64_t groups = op.attributes().integer("group");
  const int64_t channels = w.dim(0) / groups;
  const int64_t filters = w.dim(1);
  const int64_t taps = w.size(2, w.rank());
  const int64_t input_area = x.size(2, x.rank());
  const int64_t area = y.size(2, y.rank());
  const std::vector<T> input = read_as<T>(x);
  std::vector<T> weights(w.size());
  const Shape turned{groups, filters * taps, channels};
  strided_copy(turned, sizeof(T), read_as<T>(w).data(), Shape{channels * filters * taps, 1, filters * taps},
               weights.data(), row_major_strides(turned));
  std::vector<T> sums = biased_sums<T>(op.input(2), y);
  std::vector<T> unfolded;
  for (int64_t plane = 0; plane < y.size(0, 2); ++plane) {
    unfolded.assign(element_count(Shape{taps, input_area}), T{});
    add_product(meter, weights.data() + plane % y.dim(1) * taps * channels,
                input.data() + plane / filters * channels * input_area, unfolded.data(), taps, channels, input_area);
    meter.add(std::ssize(unfolded));
    fold_runs(runs, unfolded.data(), input_area, sums.data() + plane * area);
  }
  write_from(sums, y);
}

}  // namespace

std::vector<AttributeSlot> convolution_attributes() { return window_attributes(false, {{"group", 1}}); }

Dims convolution_shape(Inference& op, const Dims& input, const Dims& weights) {
  const int64_t groups = checked_group_count(op, input, weights);
  op.require_equal(input[1], weights[1] * groups,
                   "the input {} has {} channels, but the weights {} in {} groups take {}", input, input[1], weights,
                   groups, weights[1] * groups);
  Dims shape{input[0], weights[0]};
  shape.append(WindowSettings(op.attributes()).infer(op, spatial_dims(input), spatial_dims(weights)));
  return shape;
}

void convolve(const Launch& op, const TensorView& x, const TensorView& weights, const TensorView& bias,
              const TensorView& y) {
  with_sum_type(y.dtype, [&]<class T>(T) { convolve_as<T>(op, x, weights, bias, y); });
}

void add_convolutions(Registry& registry) {
  OpDefinition definition{
      .name = "Conv",
      .inputs = {required("X", dtypes::floats, 'T'), required("W", dtypes::floats, 'T'),
                 optional("B", dtypes::floats, 'T')},
      .outputs = {required("Y", dtypes::floats, 'T')},
      .attributes = convolution_attributes(),
      .infer = [](Inference& op) { infer_convolution(op, false); },
      .reference = [](Launch& op) { convolve(op, op.input(0), op.input(1), op.input(2), op.output(0)); },
      .accepts_unknown_rank = true,
      .is_heavy = true,
  };
  registry.add_operator(definition);

  definition.name = "ConvTranspose";
  definition.attributes.push_back(optional_attribute("output_padding", AttributeKind::integers));
  definition.attributes.push_back(optional_attribute("output_shape", AttributeKind::integers));
  definition.infer = [](Inference& op) { infer_convolution(op, true); };
  definition.reference = [](Launch& op) {
    op.output(0).dtype == DType::float64 ? convolve_transposed<double>(op) : convolve_transposed<float>(op);
  };
  registry.add_operator(definition);
}

}  // namespace treadle
