// Resize.
#include <cmath>

#include "ops/definition.h"
#include "ops/neural/resize_sampling.h"
#include "ops/neural/shape_checks.h"
#include "ops/tensor/arguments.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

// Older opsets pass an empty tensor for an input that they leave out.
bool is_given(const Inference& op, size_t input) { return op.has_input(input) && op.input(input).size() != 0; }

Shape resized_axes(const Inference& op, const ResizeSettings& settings) {
  const int64_t rank = op.input(0).rank();
  Shape axes;
  for (const int64_t listed : settings.listed_axes) {
    const int64_t axis = op.axis(listed, rank);
    op.require(std::count(axes.begin(), axes.end(), axis) == 0, "axes {} repeat an axis", settings.listed_axes);
    axes.push_back(axis);
  }
  for (int64_t axis = 0; settings.listed_axes.empty() && axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

// Stays symbolic for whole scales and for halvings, which rounding cannot touch.
Dim scaled_size(Inference& op, Dim input, float scale) {
  constexpr float largest = 1 << 20;
  int exponent = 0;
  if (scale <= largest && scale == std::trunc(scale)) return input * static_cast<int64_t>(scale);
  if (scale < 1 && scale >= 1 / largest && std::frexp(scale, &exponent) == 0.5F) {
    return floor_div(input, static_cast<int64_t>(1 / scale));
  }
  if (scale > largest) return op.unknown_dim();
  // A fraction a little above the scale bounds the size, however the product rounds.
  constexpr int64_t denominator = 256;
  return op.unknown_dim(floor_div(input * static_cast<int64_t>(scale * 1.001 * denominator + 1), denominator));
}

void infer_resize(Inference& op) {
  const ResizeSettings settings(op.attributes());
  const Dims& input = require_rank_at_least(op, 0, 1);
  const Shape axes = resized_axes(op, settings);
  op.require(settings.mode == ResizeMode::nearest || dtypes::convertible.contains(op.input(0).dtype),
             "cannot interpolate {} elements", op.input(0).dtype);
  Dims shape = input;
  for (size_t index = 1; index < op.input_count(); ++index) {
    // Even which inputs are given is open while their lengths are.
    if (op.has_input(index) && !op.input(index).is_static())
      return op.set_output(0, op.unknown_dims(op.input(0).rank()));
  }
  const bool has_sizes = is_given(op, 3);
  op.require(has_sizes != is_given(op, 2), "needs either scales or sizes");
  require_shape(op, has_sizes ? 3 : 2, {axes.size()});
  if (settings.coordinates == CoordinateMode::tf_crop_and_resize && is_given(op, 1))
    require_shape(op, 1, {2 * axes.size()});

  const TensorView data = op.data(has_sizes ? 3 : 2);
  for (size_t entry = 0; data && !has_sizes && entry < axes.size(); ++entry) {
    const auto scale = element_as<float>(data, static_cast<int64_t>(entry));
    op.require(scale > 0 && std::isfinite(scale), "scales must be positive and finite");
  }
  const auto sizes = has_sizes && settings.aspect_policy == AspectPolicy::stretch ? op.elements(3) : std::nullopt;
  Shape known_input(input.size(), 1);
  for (const int64_t axis : axes) known_input[axis] = input[axis].is_constant() ? input[axis].value() : 1;
  const bool is_known = std::all_of(axes.begin(), axes.end(), [&](int64_t axis) { return input[axis].is_constant(); });
  const ResizeAxes placed =
      data ? settings.place(known_input, {}, has_sizes ? TensorView{} : data, has_sizes ? data : TensorView{})
           : ResizeAxes{};
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    const int64_t axis = axes[entry];
    if (sizes) {
      shape[axis] = (*sizes)[entry];
    } else if (data && (has_sizes ? is_known : input[axis].is_constant())) {
      shape[axis] = placed[axis].output;
    } else {
      shape[axis] = data && !has_sizes
                        ? scaled_size(op, input[axis], element_as<float>(data, static_cast<int64_t>(entry)))
                        : op.unknown_dim();
    }
    if (has_sizes && shape[axis] != input[axis]) {
      op.require_at_most(min(shape[axis], 1), input[axis], "cannot resize the empty axis {} to {}", axis, shape[axis]);
    }
  }
  op.set_output(0, shape);
}

// The taps of every output along one axis: `count` input indices and their weights for each.
struct AxisTaps {
  int64_t count = 1;
  std::span<int64_t> indices;
  std::span<double> weights;
};

AxisTaps axis_taps(Scratch& scratch, const ResizeSettings& settings, const ResizeAxis& axis) {
  const int64_t count = axis.is_unchanged() ? 1 : settings.tap_count(axis);
  const AxisTaps taps{count, scratch.take<int64_t>(axis.output * count), scratch.take<double>(axis.output * count, 1)};
  for (int64_t output = 0; output < axis.output; ++output) {
    if (axis.is_unchanged()) {
      taps.indices[output] = output;
    } else {
      settings.taps(axis, settings.source(axis, output), &taps.indices[output * count], &taps.weights[output * count]);
    }
  }
  return taps;
}

// Makes the output a line at a time. A line runs along the last axis.
class LineResampler {
 public:
  LineResampler(const Launch& op, const ResizeSettings& settings, const ResizeAxes& axes)
      : x_(op.input(0)), y_(op.output(0)), scratch_(op), position_(axes.size(), 0), meter_(op) {
    for (const ResizeAxis& axis : axes) taps_.push_back(axis_taps(scratch_, settings, axis));
  }

  // Copying serves every element type exactly.
  void copy_nearest() {
    const size_t size = size_of(x_.dtype);
    std::byte* target = y_.as<std::byte>();
    for_each_line([&](int64_t) {
      int64_t line = 0;
      for (int64_t axis = 0; axis + 1 < x_.rank(); ++axis)
        line = line * x_.dim(axis) + taps_[axis].indices[position_[axis]];
      const std::byte* source = x_.as<std::byte>() + line * x_.dim(-1) * size;
      for (const int64_t index : taps_.back().indices) target = std::copy_n(source + index * size, size, target);
    });
  }

  void interpolate() {
    const std::span<double> blend = scratch_.take<double>(x_.dim(-1));
    const Elements<double> result(y_);
    const AxisTaps& last = taps_.back();
    const bool rounds = !dtypes::floats.contains(y_.dtype);
    for_each_line([&](int64_t first) {
      std::ranges::fill(blend, 0);
      add_lines(0, 0, 1, blend);
      for_each_chunk<double>(y_.dim(-1), [&](int64_t start, std::span<double> sums) {
        int64_t tap = start * last.count;
        for (double& place : sums) {
          double sum = 0;
          for (const int64_t end = tap + last.count; tap < end; ++tap) {
            if (last.weights[tap] != 0) sum += last.weights[tap] * blend[last.indices[tap]];
          }
          place = rounds ? std::rint(sum) : sum;
        }
        result.write(first + start, sums);
      });
    });
  }

 private:
  // Calls `visit` with the offset of each line of the output, while `position_` holds its indices.
  template <class Visit>
  void for_each_line(const Visit& visit) {
    for (int64_t first = 0, end = y_.size(); first < end; first += y_.dim(-1)) {
      meter_.add(std::ssize(taps_.back().indices));
      visit(first);
      for (int64_t axis = y_.rank() - 1; axis-- > 0 && ++position_[axis] == y_.dim(axis);) position_[axis] = 0;
    }
  }

  // Adds the weighted input lines that the taps of this axis and the later ones select.
  void add_lines(int64_t axis, int64_t outer, double weight, std::span<double> blend) {
    if (axis + 1 == x_.rank()) {
      meter_.add(std::ssize(blend));
      const Elements<double> input(x_);
      for (int64_t index = 0; index < std::ssize(blend); ++index)
        blend[index] += weight * input[outer * std::ssize(blend) + index];
      return;
    }
    const AxisTaps& taps = taps_[axis];
    for (int64_t tap = position_[axis] * taps.count; tap < (position_[axis] + 1) * taps.count; ++tap) {
      // An infinite neighbour that has no weight must not make a NaN.
      if (taps.weights[tap] != 0)
        add_lines(axis + 1, outer * x_.dim(axis) + taps.indices[tap], weight * taps.weights[tap], blend);
    }
  }

  TensorView x_;
  TensorView y_;
  Scratch scratch_;
  InlineVector<AxisTaps> taps_;
  Shape position_;
  WorkMeter meter_;
};

void extrapolate(const ResizeSettings& settings, const ResizeAxis& axis, const AroundAxis& around,
                 const TensorView& y) {
  const Elements<float> result(y);
  for (int64_t position = 0; position < axis.output; ++position) {
    if (!settings.extrapolates(axis, settings.source(axis, position))) continue;
    if (!dtypes::convertible.contains(y.dtype)) fail<KernelError>("cannot extrapolate {} elements", name_of(y.dtype));
    for (int64_t lane = 0; lane < around.lanes(); ++lane)
      result.set(around.offset(lane, position), settings.extrapolation_value);
  }
}

void run_resize(Launch& op) {
  const ResizeSettings settings(op.attributes());
  const TensorView y = op.output(0);
  const ResizeAxes axes = settings.place(op.input(0).shape, op.input(1), op.input(2), op.input(3));
  LineResampler resampler(op, settings, axes);
  settings.mode == ResizeMode::nearest ? resampler.copy_nearest() : resampler.interpolate();
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    if (!axes[axis].is_unchanged()) extrapolate(settings, axes[axis], AroundAxis(y, axis), y);
  }
}

Dim resize_scratch(const Inference& op) {
  const ResizeSettings settings(op.attributes());
  const Type& x = op.input(0);
  const bool interpolates = settings.mode != ResizeMode::nearest;
  Dim bytes = interpolates ? scratch_for<double>(x.dim(-1)) : 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    // Antialiasing widens the filter by the inverse of the scale. Rounding can make the output up to twice as long as
    // the scale says, so the taps of all outputs together cover the input less than three times.
    const Dim widened = interpolates && settings.antialias ? 3 * x.dim(axis) : 0;
    const Dim taps = settings.tap_count({}) * (op.output(0).dim(axis) + widened);
    bytes = bytes + scratch_for<int64_t>(taps) + scratch_for<double>(taps);
  }
  return bytes;
}

}  // namespace

void add_resize(Registry& registry) {
  registry.add_operator({
      .name = "Resize",
      .inputs = {required("X", dtypes::tensors, 'T'), optional("roi", dtypes::floats),
                 optional("scales", DType::float32).value_dependent(),
                 optional("sizes", DType::int64).value_dependent()},
      .outputs = {required("Y", dtypes::tensors, 'T')},
      .attributes = {{"antialias", 0},
                     optional_attribute("axes", AttributeKind::integers),
                     {"coordinate_transformation_mode", "half_pixel"},
                     {"cubic_coeff_a", -0.75F},
                     {"exclude_outside", 0},
                     {"extrapolation_value", 0.0F},
                     {"keep_aspect_ratio_policy", "stretch"},
                     {"mode", "nearest"},
                     {"nearest_mode", "round_prefer_floor"}},
      .infer = infer_resize,
      .reference = run_resize,
      .scratch = resize_scratch,
  });
}

}  // namespace treadle
