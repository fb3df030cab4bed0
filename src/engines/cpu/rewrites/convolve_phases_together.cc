// A transposed convolution of a signal to few channels, such as an inverse STFT, would be a GEMM of few columns for
// each phase of its stride. As one plain convolution with a filter for each phase, it is a single wide GEMM. A
// depthwise one would be a GEMM of one column for each channel and phase, and becomes a convolution of narrow groups.
#include <algorithm>
#include <cmath>

#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/gemm/micro_kernel.h"
#include "engines/cpu/optimizer.h"
#include "engines/cpu/pool/sliding_window.h"
#include "ops/neural/formula.h"
#include "ops/neural/window.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

Integers strides_of(const Node& node, int64_t axes) {
  const WindowSettings settings(node.attributes);
  Integers strides(axes);
  for (int64_t axis = 0; axis < axes; ++axis) strides[axis] = settings.stride(axis);
  return strides;
}

// Whether each phase has as many taps as the others, and the output is what they give, less the padding.
bool has_equal_phases(const Node& node, std::span<const int64_t> kernel) {
  const WindowSettings settings(node.attributes);
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t stride = settings.stride(axis);
    if (stride < 1 || kernel[axis] % stride != 0 || settings.dilation(axis) != 1 ||
        std::min(settings.pad_begin(axis), settings.pad_end(axis)) < 0) {
      return false;
    }
  }
  const Integers& extra = node.attributes.integers("output_padding");
  return node.attributes.text("auto_pad") == "NOTSET" && node.attributes.integers("output_shape").empty() &&
         std::ranges::count(extra, 0) == std::ssize(extra);
}

bool has_narrow_phases(const Match& match) {
  const Node& node = match.root();
  const TensorView weights = match["weights"]->constant();
  if (weights.dtype != DType::float32 || weights.rank() < 3 || weights.shape.size() > 2 + max_spatial_axes ||
      weights.size() == 0 || (node.input(2) != nullptr && !node.input(2)->is_constant()) ||
      !has_equal_phases(node, weights.shape.subspan(2))) {
    return false;
  }
  const int64_t groups = node.attributes.integer("group");
  const int64_t phases = element_count(strides_of(node, weights.rank() - 2));
  const bool gains = groups == 1 ? weights.rank() == 3 && weights.dim(1) < panel_width && phases > 1
                                 : is_narrow_group(weights.dim(0) / groups, weights.dim(1) * phases);
  // An infinite weight would make NaN of the padding.
  return gains && std::ranges::all_of(read_as<float>(weights), [](float weight) { return std::isfinite(weight); });
}

// Gives a filter for each phase of each result. It has the taps of that phase, last to first.
Tensor phase_filters(const TensorView& given, int64_t groups, const Integers& strides) {
  const int64_t channels = given.dim(0) / groups;
  const int64_t results = given.dim(1);
  const int64_t phases = element_count(strides);
  const int64_t window = given.size(2, given.rank());
  Shape shape{groups * results * phases, channels};
  for (int64_t axis = 2; axis < given.rank(); ++axis) shape.push_back(given.dim(axis) / strides[axis - 2]);
  const auto place_in_window = [&](int64_t phase, int64_t tap) {
    int64_t place = 0;
    for (int64_t axis = given.rank() - 1, step = 1; axis >= 2; step *= given.dim(axis--)) {
      const int64_t stride = strides[axis - 2];
      place += (tap % shape[axis] * stride + phase % stride) * step;
      tap /= shape[axis];
      phase /= stride;
    }
    return place;
  };
  const Tensor filters(DType::float32, shape);
  const std::vector<float> numbers = read_as<float>(given);
  float* next = filters.values<float>().data();
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    const int64_t result = filter / phases;
    for (int64_t channel = result / results * channels; channel < (result / results + 1) * channels; ++channel) {
      const float* taps = numbers.data() + (channel * results + result % results) * window;
      for (int64_t tap = window / phases - 1; tap >= 0; --tap) *next++ = taps[place_in_window(filter % phases, tap)];
    }
  }
  return filters;
}

// Turns [batch, results * phases, frames...] into [batch, results, frames * strides...].
Value* interleave_phases(Builder& graph, Value* phases, int64_t results, const Integers& strides) {
  const int64_t axes = std::ssize(strides);
  Values whole{graph.size_of_axis(phases, 0), graph.integers({results})};
  Values apart = whole;
  apart.push_back(graph.integers(strides));
  Integers order{0, 1};
  for (int64_t axis = 2; axis < 2 + axes; ++axis) {
    apart.push_back(graph.size_of_axis(phases, axis));
    whole.push_back(graph.add("Mul", {apart.back(), graph.integers({strides[axis - 2]})}));
    order.insert(order.end(), {axis + axes, axis});
  }
  return reshape_to(graph, graph.add("Transpose", {reshape_to(graph, phases, apart)}, {{"perm", order}}), whole);
}

Value* convolve_with_all_phases(const Match& match, Builder& graph) {
  const Node& node = match.root();
  const TensorView given = match["weights"]->constant();
  const int64_t axes = given.rank() - 2;
  const int64_t groups = node.attributes.integer("group");
  const Integers strides = strides_of(node, axes);
  const int64_t phases = element_count(strides);
  const Tensor filters = phase_filters(given, groups, strides);
  const Tensor bias(DType::float32, {filters.shape()[0]});
  for (int64_t filter = 0; filter < bias.size() && node.input(2) != nullptr; ++filter)
    bias.values<float>()[filter] = element_as<float>(node.input(2)->constant(), filter / phases);
  Integers pads(2 * axes);
  for (int64_t side = 0; side < 2 * axes; ++side) pads[side] = filters.shape()[2 + side % axes] - 1;
  Value* all = graph.add("Conv", {match["x"], graph.constant(filters), graph.constant(bias)},
                         {{"pads", pads}, {"group", groups}});
  Value* result = interleave_phases(graph, all, groups * given.dim(1), strides);
  // Unlike Slice, Pad refuses to remove more than there is.
  Integers margins(2 * given.rank());
  const WindowSettings settings(node.attributes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    margins[2 + axis] = -settings.pad_begin(axis);
    margins[given.rank() + 2 + axis] = -settings.pad_end(axis);
  }
  return std::ranges::min(margins) < 0 ? graph.add("Pad", {result, graph.integers(margins)}) : result;
}

}  // namespace

void convolve_phases_together(Graph& partition) {
  using namespace pattern;
  const Rewrite rewrites[] = {{.name = "convolve_phases_together",
                               .pattern = either({op("ConvTranspose", {"x", constant("weights")}),
                                                  op("ConvTranspose", {"x", constant("weights"), "bias"})}),
                               .when = has_narrow_phases,
                               .replace = convolve_with_all_phases}};
  apply_rewrites(partition, rewrites);
}

}  // namespace treadle::cpu
