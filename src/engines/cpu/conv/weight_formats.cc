#include "engines/cpu/conv/weight_formats.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "engines/cpu/gemm/micro_kernel.h"
#include "engines/cpu/part.h"
#include "graph/winograd.h"
#include "ops/fused/exact_weights.h"
#include "ops/neural/window.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

using Transform = StorageFormat::Transform;

std::optional<winograd::Layout> winograd_layout(const Node& layer, Transform transform) {
  const Type& weights = layer.input(layer_input::weights)->type;
  return weights.is_static() ? winograd::Layout::of(weight_shape(layer), transform) : std::nullopt;
}

int64_t expected_size(Dim dim, int64_t typical) {
  return dim.is_constant() ? dim.value() : std::clamp(typical, dim.range().min, dim.range().max);
}

// Costs are in multiply-adds of float32. The batch counts as one image, since a row's bits must not depend on it.
bool gains_by_winograd(const Node& layer, const winograd::Layout& layout) {
  const Type& output = layer.output()->type;
  if (!output.has_rank) return false;
  // What a signal or an image is taken to measure when only the run will tell.
  const int64_t typical_side = output.rank() == 3 ? 200 : 20;
  const WindowSettings settings(layer.attributes);
  double pixels = 1;
  double tiles = 1;
  for (int64_t axis = 2; axis < output.rank(); ++axis) {
    const int64_t side = expected_size(output.dim(axis), typical_side);
    const int64_t line_outputs = axis == layout.line_axis ? winograd::line::side + 1 - layout.taps : 1;
    const bool is_square = layout.line_axis == 0 && axis >= output.rank() - 2;
    const int64_t interleaved = std::clamp<int64_t>(side, 1, settings.dilation(axis - 2));
    const int64_t outputs = is_square ? winograd::square::outputs : line_outputs;
    pixels *= static_cast<double>(side);
    tiles *= static_cast<double>(outputs > 1 ? interleaved * divide_up(divide_up(side, interleaved), outputs) : side);
  }
  const auto pairs = static_cast<double>(round_up(layout.filters, panel_width) * layout.channels);
  const auto lanes = static_cast<double>(round_up(layout.filters, panel_width) + round_up(layout.depth(), panel_width));
  // A word holds four int8 or two int16.
  const double direct_words = pairs * static_cast<double>(layout.window_taps) / (layout.is_integer ? 4 : 1);
  const double transformed_words =
      pairs * static_cast<double>(layout.layers() * layout.positions) / (layout.is_integer ? 2 : 1);
  // Of transforming one channel of one tile, either way.
  const double transform_cost = layout.line_axis != 0 ? 60 : layout.is_integer ? 200 : 400;
  // The direct way loses less time between blocks, and its weights take less memory. Without VNNI, though, int8 costs
  // half as much again as is counted here.
  const double min_gain = layout.is_integer ? 1.1 : 1.4;
  constexpr double read_cost = weight_read_work;
  return std::max(pixels, read_cost) * direct_words >
         min_gain * (std::max(tiles, read_cost) * transformed_words + tiles * lanes * transform_cost);
}

// Whether the sums go straight to an operator that turns the smallest error into a whole step.
bool is_compared_exactly(const Node& layer) {
  const auto is_step = [](std::string_view op) {
    constexpr std::array<std::string_view, 9> steps{"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
                                                    "Floor", "Ceil",    "Sign",           "Mod"};
    return std::ranges::count(steps, op) > 0;
  };
  const auto has_step = [&](const Node* node) {
    return is_step(node->op()) || (node->attributes.has("operators") && (node == &layer || !is_layer(*node)) &&
                                   std::ranges::any_of(node->attributes.texts("operators"), is_step));
  };
  return has_step(&layer) || std::ranges::any_of(layer.output()->users(), has_step);
}

// The transforms multiply a weight by less than 2^10, and must not overflow.
bool has_moderate_weights(const TensorView& weights) {
  bool is_moderate = true;
  for (int64_t index = 0, count = weights.size(); index < count; ++index) {
    // Weights inside an ONNX file may be unaligned.
    float weight = 0;
    std::memcpy(&weight, weights.as<std::byte>() + index * sizeof(float), sizeof(float));
    is_moderate &= std::abs(weight) < 0x1p40F;
  }
  return is_moderate;
}

bool has_small_filters(const TensorView& weights) {
  const int64_t count = weights.size(1, weights.rank());
  for (const int8_t* filter = weights.as<int8_t>(); filter != weights.as<int8_t>() + weights.size(); filter += count) {
    int64_t norm = 0;
    for (const int8_t weight : std::span(filter, count)) norm += std::abs(weight);
    if (norm > winograd::square::max_integer_filter_norm) return false;
  }
  return true;
}

// Gives the reason why Winograd's algorithm might change more than rounding, or nothing.
std::string_view winograd_hazard(const Node& layer, bool is_integer) {
  const Tensor& weights = layer.input(layer_input::weights)->constant();
  if (is_integer) return has_small_filters(weights) ? "" : "its sums might not be exact";
  if (has_exact_filter(weights, 0)) return "its weights count or average, which must stay exact";
  if (is_compared_exactly(layer)) return "its result is compared or rounded";
  return has_moderate_weights(weights) ? "" : "its weights are huge or not finite";
}

}  // namespace

Shape weight_shape(const Node& layer) {
  Shape shape;
  for (const Dim dim : layer.input(layer_input::weights)->type.shape) shape.push_back(dim.value());
  return shape;
}

bool is_transposed_convolution(const Node& node) {
  return node.op() == "ConvTranspose" || (node.op() == fused_convolution && node.attributes.flag("transposed"));
}

bool has_integer_weights(const Node& node) {
  return (DType::int8 | DType::int16).contains(node.input(layer_input::weights)->type.dtype);
}

bool has_quantized_rows(const Node& node) {
  return quantizes_rows(node.input(layer_input::x)->type.dtype, node.input(layer_input::weights)->type.dtype);
}

bool is_depthwise(const Node& node) {
  const Type& weights = node.input(layer_input::weights)->type;
  const int64_t groups = node.attributes.integer("group");
  return !is_transposed_convolution(node) && groups > 1 && weights.rank() >= 3 && weights.dim(0) == groups &&
         weights.dim(1) == 1;
}

bool is_narrow_group(int64_t channels, int64_t filters) {
  return channels >= 1 && channels <= filters && panel_width / 2 % filters == 0;
}

bool has_narrow_groups(const Node& node) {
  if (is_depthwise(node)) return true;
  const Type& weights = node.input(layer_input::weights)->type;
  const int64_t groups = node.attributes.integer("group");
  if (is_transposed_convolution(node) || groups < 2 || weights.dtype != DType::float32 || weights.rank() < 3 ||
      !weights.is_static()) {
    return false;
  }
  return is_narrow_group(weights.dim(1).value(), weights.dim(0).value() / groups);
}

StorageFormat panel_format(const Node& node) {
  const Type& weights = node.input(layer_input::weights)->type;
  const auto in_words = [&](StorageFormat format) {
    if (!has_integer_weights(node)) return format;
    format.inner_block_axis = static_cast<int8_t>(1 - format.block_axis);
    format.inner_block = static_cast<int32_t>(word_bytes / size_of(weights.dtype));
    return format;
  };
  if (node.op() == fused_linear) {
    if (node.attributes.flag("transposed")) return in_words({.block_axis = 0, .block = panel_width});
    return in_words({.order = {1, 0}, .block_axis = 1, .block = panel_width});
  }
  if (weights.rank() < 3 || !weights.is_static()) return {};
  const int64_t groups = node.attributes.integer("group");
  const int8_t filter_axis = is_transposed_convolution(node) ? 1 : 0;
  const bool fills_panels = filter_axis == 0 && groups > 0 && weights.dim(0).value() / groups % panel_width == 0;
  if (groups != 1 && !fills_panels && !has_narrow_groups(node)) return {};
  StorageFormat format{.order = {filter_axis}, .block_axis = filter_axis, .block = panel_width};
  for (int64_t axis = 2; axis < weights.rank(); ++axis) format.order.push_back(static_cast<int8_t>(axis));
  format.order.push_back(static_cast<int8_t>(1 - filter_axis));
  return is_depthwise(node) ? format : in_words(format);
}

bool fits_winograd(const Node& layer, Transform transform) {
  if (layer.op() != fused_convolution || is_transposed_convolution(layer) || layer.attributes.integer("group") != 1)
    return false;
  const std::optional<winograd::Layout> layout = winograd_layout(layer, transform);
  const Type& weights = layer.input(layer_input::weights)->type;
  if (!layout || weights.dtype != (layout->is_integer ? DType::int8 : DType::float32) ||
      layer.input(layer_input::weight_zero_points) != nullptr || has_quantized_rows(layer)) {
    return false;
  }
  const WindowSettings settings(layer.attributes);
  for (int64_t axis = 0; axis + 2 < weights.rank(); ++axis) {
    const bool is_padded = settings.pad_begin(axis) != 0 || settings.pad_end(axis) != 0;
    if (settings.stride(axis) != 1 || (is_padded && weights.dim(axis + 2) == 1)) return false;
  }
  return true;
}

StorageFormat packed_format(const Node& layer, size_t input) {
  const bool is_integer = has_integer_weights(layer);
  if (input != layer_input::weights) return is_integer ? StorageFormat() : panel_format(layer);
  const Transform transform = is_integer ? Transform::integer_winograd : Transform::winograd;
  if (!fits_winograd(layer, transform) || !gains_by_winograd(layer, *winograd_layout(layer, transform)) ||
      !is_pass_enabled(layer.graph(), "winograd")) {
    return panel_format(layer);
  }
  const std::string_view hazard = winograd_hazard(layer, is_integer);
  if (hazard.empty()) return winograd::format(transform);
  note_declined(layer, fmt::format("is not computed by Winograd's algorithm, since {}", hazard));
  return panel_format(layer);
}

}  // namespace treadle::cpu
