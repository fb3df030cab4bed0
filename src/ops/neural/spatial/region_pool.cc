// RoiAlign and MaxRoiPool, which pool regions of interest to a fixed size.
#include <limits>

#include "ops/definition.h"
#include "ops/math/line_sums.h"
#include "ops/neural/choice.h"
#include "ops/neural/operators.h"
#include "ops/neural/shape_checks.h"
#include "ops/neural/spatial/stencil.h"
#include "ops/neural/window.h"
#include "ops/tensor/permutation.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

// Along one axis of one bin. More could only come from a region far larger than any image.
constexpr double most_bin_samples = 1 << 14;

const double* region_image(const TensorView& x, const std::vector<double>& values, double batch_index) {
  if (!(batch_index >= 0 && batch_index < static_cast<double>(x.dim(0)))) {
    fail<KernelError>("a region names image {}, but the batch has {}", batch_index, x.dim(0));
  }
  return values.data() + static_cast<int64_t>(batch_index) * x.size(1, 4);
}

struct AlignSettings {
  bool takes_maximum;
  bool shifts;
  double scale;
  int64_t sampling_ratio;

  explicit AlignSettings(const Attributes& attributes)
      : takes_maximum(choice_index(attributes, "mode", {"avg", "max"}) == 1),
        shifts(choice_index(attributes, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0),
        scale(attributes.real("spatial_scale")),
        sampling_ratio(attributes.integer("sampling_ratio")) {}

  // The positions at which one of `bins` bins between `begin` and `end` is sampled.
  std::vector<double> samples(double begin, double end, int64_t bin, int64_t bins) const {
    const auto length = static_cast<float>((end - begin) * scale);
    const double step = (shifts ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
    const double count = sampling_ratio > 0 ? static_cast<double>(sampling_ratio) : std::ceil(step);
    if (!(count <= most_bin_samples)) fail<KernelError>("a region from {} to {} needs too many samples", begin, end);
    std::vector<double> positions(static_cast<size_t>(std::max(count, 0.0)));
    for (size_t index = 0; index < positions.size(); ++index) {
      const double fraction = (static_cast<double>(index) + 0.5) / count;
      positions[index] = begin * scale - (shifts ? 0.5 : 0) + (static_cast<double>(bin) + fraction) * step;
    }
    return positions;
  }
};

// Up to one element outside the image, a sample takes the border's value.
void add_aligned_axis(Stencil& stencil, double position, int64_t size) {
  const auto length = static_cast<double>(size);
  const bool is_near = position >= -1 && position <= length;
  stencil.add_axis(size, linear_taps(is_near ? std::max(std::min(position, length - 1), 0.0) : -2));
}

// ONNX's "max" compares the weighted corners of a sample rather than their sum. A dropped corner counts as 0.
void keep_largest_corners(const Stencil& stencil, const double* image, std::span<double> pooled) {
  for (size_t channel = 0; channel < pooled.size(); ++channel) {
    double& largest = pooled[channel];
    if (stencil.taps().size() < 4) largest = std::max(largest, 0.0);
    for (const Stencil::Tap& tap : stencil.taps())
      largest = std::max(largest, tap.weight * image[tap.offset * pooled.size() + channel]);
  }
}

void infer_roi_align(Inference& op) {
  const AlignSettings settings(op.attributes());
  op.require(settings.sampling_ratio >= 0, "sampling_ratio must not be negative");
  const Dim regions = require_rank(op, 2, 1)[0];
  require_shape(op, 1, {regions, 4});
  op.set_output(0, Dims{regions, require_rank(op, 0, 4)[1], require_positive(op, "output_height"),
                        require_positive(op, "output_width")});
}

// With channels last, each corner of a sample is one line of all channels.
void run_roi_align(Launch& op) {
  const AlignSettings settings(op.attributes());
  const TensorView x = op.input(0);
  const TensorView y = op.output(0);
  const int64_t channels = x.dim(1);
  std::vector<double> input(x.size());
  permuted_copy(x.shape, Shape{0, 2, 3, 1}, sizeof(double), read_as<double>(x).data(), input.data());
  const std::vector<double> boxes = read_as<double>(op.input(1));
  const int64_t area = y.size(2, 4);
  std::vector<double> result(y.size());
  std::vector<double> pooled;
  Stencil stencil;
  WorkMeter meter(op);
  for (int64_t bin = 0; bin < y.dim(0) * area; ++bin) {
    const int64_t region = bin / area;
    const double* image = region_image(x, input, element_as<double>(op.input(2), region));
    const double* box = &boxes[region * 4];
    const auto rows = settings.samples(box[1], box[3], bin % area / y.dim(3), y.dim(2));
    const auto columns = settings.samples(box[0], box[2], bin % y.dim(3), y.dim(3));
    meter.add(std::ssize(rows) + std::ssize(columns));
    const size_t count = rows.size() * columns.size();
    pooled.assign(channels, settings.takes_maximum && count > 0 ? -std::numeric_limits<double>::infinity() : 0);
    for (size_t sample = 0; sample < count; ++sample) {
      meter.add(x.dim(1) * 4);
      stencil.reset();
      add_aligned_axis(stencil, rows[sample / columns.size()], x.dim(2));
      add_aligned_axis(stencil, columns[sample % columns.size()], x.dim(3));
      if (settings.takes_maximum) {
        keep_largest_corners(stencil, image, pooled);
        continue;
      }
      for (const Stencil::Tap& tap : stencil.taps())
        add_multiple(tap.weight / static_cast<double>(count), image + tap.offset * channels, pooled.data(), channels);
    }
    for (int64_t channel = 0; channel < channels; ++channel)
      result[(region * channels + channel) * area + bin % area] = pooled[channel];
  }
  write_from(result, y);
}

void infer_max_roi_pool(Inference& op) {
  const Integers& pooled = op.attributes().integers("pooled_shape");
  op.require(pooled.size() == 2 && pooled[0] > 0 && pooled[1] > 0, "pooled_shape {} must be two positive sizes",
             pooled);
  const Dim regions = require_rank(op, 1, 2)[0];
  require_shape(op, 1, {regions, 5});
  op.set_output(0, Dims{regions, require_rank(op, 0, 4)[1], pooled[0], pooled[1]});
}

// The elements of one of `bins` bins between `first` and `last`, both included. In float32, as its borders depend on
// the rounding.
IndexRange bin_elements(float first, float last, int64_t bin, int64_t bins, int64_t size) {
  const float begin = std::round(first);
  const float step = std::max(std::round(last) - begin + 1, 1.0F) / static_cast<float>(bins);
  const auto inside = [&](float position) {
    return position > 0 ? std::min(static_cast<int64_t>(std::min(position, static_cast<float>(size))), size) : 0;
  };
  const int64_t lowest = inside(begin + std::floor(static_cast<float>(bin) * step));
  return {lowest, std::max(lowest, inside(begin + std::ceil(static_cast<float>(bin + 1) * step)))};
}

void run_max_roi_pool(Launch& op) {
  const TensorView x = op.input(0);
  const TensorView y = op.output(0);
  const float scale = op.attributes().real("spatial_scale");
  const std::vector<double> input = read_as<double>(x);
  const std::vector<float> boxes = read_as<float>(op.input(1));
  std::vector<double> result(y.size());
  WorkMeter meter(op);
  for (int64_t output = 0; output < y.size(); ++output) {
    const float* box = &boxes[output / y.size(1, 4) * 5];
    const double* plane = region_image(x, input, box[0]) + output / y.size(2, 4) % y.dim(1) * x.size(2, 4);
    const IndexRange rows =
        bin_elements(box[2] * scale, box[4] * scale, output / y.dim(3) % y.dim(2), y.dim(2), x.dim(2));
    const IndexRange columns = bin_elements(box[1] * scale, box[3] * scale, output % y.dim(3), y.dim(3), x.dim(3));
    meter.add(rows.size() * columns.size());
    for (int64_t row = rows.begin; row < rows.end && columns.size() > 0; ++row) {
      const double largest =
          *std::max_element(plane + row * x.dim(3) + columns.begin, plane + row * x.dim(3) + columns.end);
      result[output] = row == rows.begin ? largest : std::max(result[output], largest);
    }
  }
  write_from(result, y);
}

}  // namespace

void add_region_pools(Registry& registry) {
  registry.add_operator({
      .name = "RoiAlign",
      .inputs = {required("X", dtypes::floats, 'T'), required("rois", dtypes::floats, 'T'),
                 required("batch_indices", DType::int64)},
      .outputs = {required("Y", dtypes::floats, 'T')},
      .attributes = {{"coordinate_transformation_mode", "half_pixel"},
                     {"mode", "avg"},
                     {"output_height", 1},
                     {"output_width", 1},
                     {"sampling_ratio", 0},
                     {"spatial_scale", 1.0F}},
      .infer = infer_roi_align,
      .reference = run_roi_align,
  });
  registry.add_operator({
      .name = "MaxRoiPool",
      .inputs = {required("X", dtypes::floats, 'T'), required("rois", dtypes::floats, 'T')},
      .outputs = {required("Y", dtypes::floats, 'T')},
      .attributes = {required_attribute("pooled_shape", AttributeKind::integers), {"spatial_scale", 1.0F}},
      .infer = infer_max_roi_pool,
      .reference = run_max_roi_pool,
  });
}

}  // namespace treadle
