// DeformConv: a convolution in which each tap of each output is moved by an offset and weighted by a mask.
#include "ops/definition.h"
#include "ops/neural/convolution.h"
#include "ops/neural/matrix_product.h"
#include "ops/neural/operators.h"
#include "ops/neural/optional_input.h"
#include "ops/neural/shape_checks.h"
#include "ops/neural/spatial/stencil.h"
#include "ops/neural/window.h"

namespace treadle {
namespace {

void infer_deformable_convolution(Inference& op) {
  const Dims shape = convolution_shape(op, op.input(0).shape, op.input(1).shape);
  const int64_t groups = require_positive(op, "offset_group");
  const Dim channels = op.input(0).dim(1);
  op.require_equal(floor_mod(channels, groups), 0, "{} channels do not divide into {} offset groups", channels, groups);
  require_shape(op, 3, {shape[1]});
  Dims per_tap = shape;
  per_tap[1] = groups * product(spatial_dims(op.input(1).shape));
  require_shape(op, 4, per_tap);
  per_tap[1] = per_tap[1] * (shape.size() - 2);
  require_shape(op, 2, per_tap);
  op.set_output(0, shape);
}

// `offsets` holds this tap and output's offset along each axis, `area` apart.
void place_moved_tap(Stencil& stencil, const Window& window, int64_t tap, int64_t taps, int64_t output, int64_t area,
                     const double* offsets) {
  stencil.reset();
  int64_t inner_outputs = area;
  for (const WindowAxis& axis : window) {
    taps /= axis.kernel;
    inner_outputs /= axis.output;
    const int64_t position = axis.position(output / inner_outputs % axis.output, tap / taps % axis.kernel);
    stencil.add_axis(axis.input, linear_taps(static_cast<double>(position) + offsets[(&axis - window.begin()) * area]));
  }
}

void run_deformable_convolution(Launch& op) {
  const TensorView x = op.input(0);
  const TensorView w = op.input(1);
  const TensorView y = op.output(0);
  const Window window = WindowSettings(op.attributes()).place(x.shape.subspan(2), w.shape.subspan(2));
  const int64_t groups = op.attributes().integer("group");
  const int64_t offset_groups = op.attributes().integer("offset_group");
  const int64_t taps = w.size(2, w.rank());
  const int64_t area = y.size(2, y.rank());
  const int64_t filters = w.dim(0) / groups;
  const int64_t depth = w.dim(1) * taps;
  const int64_t sharing_channels = x.dim(1) / offset_groups;
  const std::vector<double> input = read_as<double>(x);
  const std::vector<double> weights = read_as<double>(w);
  const std::vector<double> offsets = read_as<double>(op.input(2));
  const std::vector<double> mask = read_or_fill(op.input(4), x.dim(0) * offset_groups * taps * area, 1);
  std::vector<double> sums = biased_sums<double>(op.input(3), y);
  std::vector<double> unfolded(element_count(Shape{x.dim(1), taps, area}));
  Stencil stencil;
  WorkMeter meter(op);
  for (int64_t image = 0; image < x.dim(0); ++image) {
    for (int64_t place = 0; place < offset_groups * taps * area; ++place) {
      const int64_t output = place % area;
      const int64_t tap = place / area % taps;
      const int64_t row = image * offset_groups * taps + place / area;
      place_moved_tap(stencil, window, tap, taps, output, area, &offsets[row * (x.rank() - 2) * area + output]);
      meter.add(std::ssize(stencil.taps()) * (sharing_channels + 1));
      const int64_t first_channel = place / (taps * area) * sharing_channels;
      for (int64_t channel = first_channel; channel < first_channel + sharing_channels; ++channel) {
        const double* plane = input.data() + (image * x.dim(1) + channel) * x.size(2, x.rank());
        unfolded[(channel * taps + tap) * area + output] = stencil.sample(plane) * mask[row * area + output];
      }
    }
    for (int64_t group = 0; group < groups; ++group) {
      add_product(meter, weights.data() + group * filters * depth, unfolded.data() + group * depth * area,
                  sums.data() + (image * groups + group) * filters * area, filters, depth, area);
    }
  }
  write_from(sums, y);
}

}  // namespace

void add_deformable_convolution(Registry& registry) {
  std::vector<AttributeSlot> attributes = convolution_attributes();
  attributes.emplace_back("offset_group", 1);
  registry.add_operator({
      .name = "DeformConv",
      .inputs = {required("X", dtypes::floats, 'T'), required("W", dtypes::floats, 'T'),
                 required("offset", dtypes::floats, 'T'), optional("B", dtypes::floats, 'T'),
                 optional("mask", dtypes::floats, 'T')},
      .outputs = {required("Y", dtypes::floats, 'T')},
      .attributes = std::move(attributes),
      .infer = infer_deformable_convolution,
      .reference = run_deformable_convolution,
      .is_heavy = true,
  });
}

}  // namespace treadle
