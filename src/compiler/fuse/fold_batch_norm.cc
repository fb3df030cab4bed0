// Folds what scales and shifts each channel by constants (BatchNormalization, Mul, Add) into the weights and bias of
// the Conv, ConvTranspose, Gemm or GroupNormalization before it.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/fuse/formulas.h"
#include "compiler/fuse/passes.h"

namespace treadle {
namespace {

using namespace formulas;
using namespace pattern;

// y = x * scale + shift, with one of each for every channel.
struct ChannelMap {
  std::vector<double> scale;
  std::vector<double> shift;
};

// Weights seen as [groups, outer, channels / groups, inner].
struct WeightAxes {
  int64_t groups = 1;
  int64_t outer = 1;
  int64_t channels = 0;
  int64_t inner = 1;
};

std::optional<WeightAxes> weight_axes(const Node& layer) {
  const TensorView weights = layer.input(1)->constant();
  if (layer.op() == "GroupNormalization") return WeightAxes{.channels = weights.size()};
  if (weights.rank() < 2 || weights.size() == 0) return {};
  const bool is_gemm = layer.op() == "Gemm";
  if (layer.op() == "Conv" || (is_gemm && layer.attributes.flag("transB"))) {
    return WeightAxes{.channels = weights.dim(0), .inner = weights.size(1, weights.rank())};
  }
  const int64_t groups = is_gemm ? 1 : layer.attributes.integer("group");
  if (groups < 1 || weights.dim(0) % groups != 0) return {};
  return WeightAxes{groups, weights.dim(0) / groups, groups * weights.dim(1), weights.size(2, weights.rank())};
}

// The number for each channel, if the constant varies along no other axis of a tensor of this rank.
std::optional<std::vector<double>> per_channel(const Value* constant, int64_t rank, int64_t channels) {
  const TensorView tensor = constant->constant();
  if (tensor.rank() > rank) return {};
  if (tensor.size() == 1) return std::vector<double>(channels, element_as<double>(tensor));
  const int64_t axis = 1 - (rank - tensor.rank());
  if (axis < 0 || tensor.dim(axis) != channels || tensor.size() != channels) return {};
  return read_as<double>(tensor);
}

std::optional<ChannelMap> batch_norm_map(const Node& node, int64_t channels) {
  if (node.outputs().size() != 1 || node.attributes.flag("training_mode")) return {};
  for (size_t index = 1; index < node.inputs().size(); ++index) {
    if (node.input(index)->type.shape != Dims{channels}) return {};
  }
  ChannelMap map{read_as<double>(node.input(1)->constant()), read_as<double>(node.input(2)->constant())};
  const std::vector<double> mean = read_as<double>(node.input(3)->constant());
  const std::vector<double> variance = read_as<double>(node.input(4)->constant());
  const double epsilon = node.attributes.real("epsilon");
  for (int64_t channel = 0; channel < channels; ++channel) {
    map.scale[channel] /= std::sqrt(variance[channel] + epsilon);
    map.shift[channel] -= mean[channel] * map.scale[channel];
  }
  return map;
}

std::optional<ChannelMap> channel_map(const Match& match, int64_t channels) {
  if (match["constant"] == nullptr) return batch_norm_map(match.root(), channels);
  const bool is_normalization = match.node("layer").op() == "GroupNormalization";
  const auto numbers = per_channel(match["constant"], match[is_normalization ? "x" : "weights"]->type.rank(), channels);
  if (!numbers) return {};
  if (match.root().op() == "Mul") return ChannelMap{*numbers, std::vector<double>(channels, 0)};
  return ChannelMap{std::vector<double>(channels, 1), *numbers};
}

Tensor scaled_weights(const Tensor& weights, const WeightAxes& axes, const std::vector<double>& scale) {
  Tensor result = Tensor::uninitialized(DType::float32, weights.shape());
  std::memcpy(result.data(), weights.data(), weights.bytes());
  float* next = result.values<float>().data();
  const int64_t group_channels = axes.channels / axes.groups;
  for (int64_t row = 0; row < axes.groups * axes.outer; ++row) {
    for (int64_t channel = 0; channel < group_channels; ++channel) {
      const auto factor = static_cast<float>(scale[row / axes.outer * group_channels + channel]);
      next = std::transform(next, next + axes.inner, next, [factor](float weight) { return weight * factor; });
    }
  }
  return result;
}

// Sums over whole-number weights are exact, as where a layer counts a mask, and an exact zero takes its sign from the
// scale. Scaling the weights instead of the sum must change neither.
bool keeps_exact_sums(const Match& match, const std::vector<double>& scale, const std::vector<double>& bias) {
  if (match.root().op() == "Add" || match.node("layer").op() == "GroupNormalization") return true;
  const auto is_whole = [](double number) { return number == std::trunc(number); };
  const TensorView weights = match["weights"]->constant();
  bool has_whole_weights = true;
  for (int64_t index = 0, size = weights.size(); has_whole_weights && index < size; ++index)
    has_whole_weights = is_whole(element_as<float>(weights, index));
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    int exponent = 0;
    const bool is_exact = is_whole(scale[channel]) || std::frexp(scale[channel], &exponent) == 0.5;
    const bool shows_zero = match.root().op() == "Mul" && (has_whole_weights || bias[channel] == 0);
    if ((has_whole_weights && !is_exact) || (shows_zero && scale[channel] <= 0)) return false;
  }
  return true;
}

Value* fold_into_layer(const Match& match, Builder& graph) {
  const Node& layer = match.node("layer");
  const std::optional<WeightAxes> axes = weight_axes(layer);
  if (!axes) return nullptr;
  const int64_t channels = axes->channels;
  const std::optional<ChannelMap> map = channel_map(match, channels);
  const auto old_bias =
      match["bias"] != nullptr ? per_channel(match["bias"], 2, channels) : std::vector<double>(channels);
  const auto is_finite = [](double number) { return std::isfinite(static_cast<float>(number)); };
  if (!map && match["constant"] != nullptr) return nullptr;
  if (!map) return match.decline("it is in training mode, or its statistics are not one for each channel of the layer");
  if (!old_bias) return match.decline("the layer's bias is not one number for each channel");
  if (!std::ranges::all_of(map->scale, is_finite)) return match.decline("a channel's scale is not finite");
  if (!keeps_exact_sums(match, map->scale, *old_bias))
    return match.decline("scaling its weights would round exact sums or change the sign of a zero");

  Attributes attributes = layer.attributes;
  const double bias_factor = layer.op() == "Gemm" ? attributes.real("beta") : 1;
  if (layer.op() == "Gemm") attributes.set({"beta", 1.0F});
  std::vector<float> bias(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    bias[channel] = static_cast<float>((*old_bias)[channel] * bias_factor * map->scale[channel] + map->shift[channel]);
  }
  Value* weights = match["weights"];
  if (match.root().op() != "Add") weights = graph.constant(scaled_weights(weights->constant(), *axes, map->scale));
  return graph.add(layer.op(), {match["x"], weights, graph.constant(Tensor::of({channels}, bias))}, attributes);
}

std::vector<Rewrite> channel_folds() {
  const std::vector<Pattern> operands{"x", constant("weights"), maybe(constant("bias"))};
  const Pattern layer = either({op("Conv", operands), op("ConvTranspose", operands), op("Gemm", operands),
                                op("GroupNormalization", operands)})
                            .as("layer");
  const Pattern batch_norm =
      op("BatchNormalization", {layer, constant("scale"), constant("shift"), constant("mean"), constant("variance")});
  std::vector<Rewrite> rewrites;
  for (const Pattern& formula : {batch_norm, times(layer, constant("constant")), sum(layer, constant("constant"))}) {
    rewrites.push_back(
        {.name = "fold_batch_norm", .pattern = formula, .when = require_float32, .replace = fold_into_layer});
  }
  return rewrites;
}

}  // namespace

bool fold_batch_norm(Graph& graph) {
  static const std::vector<Rewrite> rewrites = channel_folds();
  return apply_rewrites(graph, rewrites);
}

}  // namespace treadle
