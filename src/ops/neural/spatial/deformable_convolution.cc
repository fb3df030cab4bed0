// DeformConv: a convolution in which each tap of each output is moved by an offset and weighted by a mask.
#include "ops/definition.h"
#include "ops/neural/convolution.h"
#include "ops/neural/matrix_product.h"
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

// The unfolded input is made for this many outputs at a time.
constexpr int64_t unfolded_outputs = 64;

// This tap and output's offsets along each axis start at `first_offset`, and lie `area` apart.
void place_moved_tap(Stencil& stencil, const Window& window, int64_t tap, int64_t taps, int64_t output, int64_t area,
                     const Elements<double>& offsets, int64_t first_offset) {
  stencil.reset();
  int64_t inner_outputs = area;
  for (const WindowAxis& axis : window) {
    taps /= axis.kernel;
    inner_outputs /= axis.output;
    const int64_t position = axis.position(output / inner_outputs % axis.output, tap / taps % axis.kernel);
    const double offset = offsets[first_offset + (&axis - window.begin()) * area];
    stencil.add_axis(axis.input, linear_taps(static_cast<double>(position) + offset));
  }
}

// Fills `unfolded` [channels * taps, count] for `count` outputs of one image, from `first` on.
template <class T>
void unfold_moved_taps(const Launch& op, Scratch scratch, int64_t image, int64_t first, int64_t count,
                       std::span<T> unfolded) {
  const TensorView x = op.input(0);
  const TensorView w = op.input(1);
  const Window window = WindowSettings(op.attributes()).place(x.shape.subspan(2), w.shape.subspan(2));
  const int64_t offset_groups = op.attributes().integer("offset_group");
  const int64_t taps = w.size(2, w.rank());
  const int64_t input_area = x.size(2, x.rank());
  const int64_t area = op.output(0).size(2, x.rank());
  const int64_t channels = x.dim(1);
  const int64_t sharing_channels = channels / offset_groups;
  const Elements<double> input(x);
  const Elements<double> offsets(op.input(2));
  const Elements<double> mask(op.input(4), 1);
  Stencil stencil(scratch, stencil_capacity(x.shape.subspan(2), 2).value());
  WorkMeter meter(op);
  for (int64_t place = 0; place < offset_groups * taps * count; ++place) {
    const int64_t column = place % count;
    const int64_t output = first + column;
    const int64_t tap = place / count % taps;
    const int64_t row = image * offset_groups * taps + place / count;
    place_moved_tap(stencil, window, tap, taps, output, area, offsets, row * (x.rank() - 2) * area + output);
    meter.add(std::ssize(stencil.taps()) * (sharing_channels + 1));
    const double factor = mask[row * area + output];
    const int64_t first_channel = place / (taps * count) * sharing_channels;
    // Most points of an image have four pixels around them.
    if (const auto corners = stencil.taps(); corners.size() == 4 && x.dtype == dtype_of<T>()) {
      const T* plane = x.as<T>() + (image * channels + first_channel) * input_area;
      T* target = &unfolded[(first_channel * taps + tap) * count + column];
      std::array<T, 4> weights{};
      for (size_t corner = 0; corner < weights.size(); ++corner)
        weights[corner] = static_cast<T>(corners[corner].weight);
      for (int64_t left = sharing_channels; left > 0; --left, plane += input_area, target += taps * count) {
        *target = ((weights[0] * plane[corners[0].offset] + weights[1] * plane[corners[1].offset]) +
                   (weights[2] * plane[corners[2].offset] + weights[3] * plane[corners[3].offset])) *
                  static_cast<T>(factor);
      }
      continue;
    }
    for (int64_t channel = first_channel; channel < first_channel + sharing_channels; ++channel) {
      unfolded[(channel * taps + tap) * count + column] =
          static_cast<T>(stencil.sample(input, (image * channels + channel) * input_area) * factor);
    }
  }
}

template <class T>
void convolve_deformed(Launch& op) {
  const TensorView w = op.input(1);
  const TensorView y = op.output(0);
  const int64_t groups = op.attributes().integer("group");
  const int64_t area = y.size(2, y.rank());
  const int64_t filters = w.dim(0) / groups;
  const int64_t depth = w.size(1, w.rank());
  const Elements<T> weights(w);
  const Elements<T> bias(op.input(3));
  const Elements<T> result(y);
  for (int64_t image = 0; image < y.dim(0); ++image) {
    for (int64_t first = 0; first < area; first += unfolded_outputs) {
      op.check_cancelled();
      const int64_t count = std::min(unfolded_outputs, area - first);
      Scratch scratch(op);
      const std::span<T> unfolded = scratch.take<T>(groups * depth * count);
      TiledGemm<T> gemm(op, scratch, filters, depth, count);
      unfold_moved_taps(op, scratch, image, first, count, unfolded);
      for (int64_t group = 0; group < groups; ++group) {
        gemm.multiply([&](int64_t filter, int64_t term,
                          std::span<T> values) { weights.read((group * filters + filter) * depth + term, values); },
                      [&](int64_t term, int64_t column, std::span<T> values) {
                        std::copy_n(&unfolded[(group * depth + term) * count + column], values.size(), values.begin());
                      },
                      [&](int64_t filter) { return bias[group * filters + filter]; },
                      [&](int64_t filter, int64_t column, std::span<const T> sums) {
                        result.write(((image * groups + group) * filters + filter) * area + first + column, sums);
                      });
      }
    }
  }
}

void run_deformable_convolution(Launch& op) {
  op.output(0).dtype == DType::float64 ? convolve_deformed<double>(op) : convolve_deformed<float>(op);
}

Dim deformable_convolution_scratch(const Inference& op) {
  const Dim taps = product(spatial_dims(op.input(1).shape));
  return scratch_for<double>(op.input(0).dim(1) * taps * unfolded_outputs) +
         TiledGemm<double>::scratch_bytes(op.input(1).dim(0), unfolded_outputs) +
         Stencil::scratch_bytes(stencil_capacity(spatial_dims(op.input(0).shape), 2));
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
      .scratch = deformable_convolution_scratch,
      .is_heavy = true,
  });
}

}  // namespace treadle
