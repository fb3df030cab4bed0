#include "engines/cpu/products/rewrites/use_winograd.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "engines/cpu/products/part.h"
#include "ops/fused_product/line_winograd.h"
#include "ops/fused_product/winograd_filter.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

// Costs are in multiply-adds.
constexpr double weight_read_cost = weight_read_work;
// Of transforming one channel of one tile, either way.
constexpr double transform_cost = 400;
// The direct way loses less time between blocks, and its weights take a quarter of the memory.
constexpr double least_gain = 1.4;
// What an image is taken to measure when only the run will tell.
constexpr int64_t typical_side = 20;

bool has_dense_window(const Node& convolution) {
  const auto all_one = [&](std::string_view name) {
    return std::ranges::all_of(convolution.attributes.integers(name), [](int64_t value) { return value == 1; });
  };
  return convolution.attributes.integer("group") == 1 && all_one("strides") && all_one("dilations");
}

int64_t expected_size(Dim dim, int64_t typical) {
  return dim.is_constant() ? dim.value() : std::clamp(typical, dim.range().min, dim.range().max);
}

bool fits_winograd(const Node& convolution) {
  const Type& weights = convolution.input(1)->type;
  return convolution.input(0)->type.rank() == 4 && weights.dim(2) == winograd::filter_side &&
         weights.dim(3) == winograd::filter_side && has_dense_window(convolution);
}

bool gains_by_winograd(const Node& convolution) {
  const Type& output = convolution.output()->type;
  auto pixels = static_cast<double>(expected_size(output.dim(0), 1));
  double tiles = pixels;
  for (const int64_t axis : {2, 3}) {
    const int64_t side = expected_size(output.dim(axis), typical_side);
    pixels *= static_cast<double>(side);
    tiles *= static_cast<double>(divide_up(side, winograd::output_side));
  }
  const Shape& weights = convolution.input(1)->constant().shape();
  const auto pairs = static_cast<double>(round_up(weights[0], 16) * weights[1]);
  const auto lanes = static_cast<double>(round_up(weights[0], 16) + round_up(weights[1], 16));
  const double direct = std::max(pixels, weight_read_cost) * pairs * winograd::filter_side * winograd::filter_side;
  const double transformed =
      std::max(tiles, weight_read_cost) * pairs * winograd::side * winograd::side + tiles * lanes * transform_cost;
  return direct > least_gain * transformed;
}

// The one axis along which a convolution's window is longer than a pixel, if Winograd's transform along it pays.
std::optional<int64_t> gainful_line(const Node& convolution) {
  constexpr double line_transform_cost = 60;
  const Type& input = convolution.input(0)->type;
  const Type& output = convolution.output()->type;
  const Shape& weights = convolution.input(1)->constant().shape();
  if (input.rank() < 3 || !output.has_rank || !has_dense_window(convolution)) return std::nullopt;
  const int64_t axis = std::max_element(weights.begin() + 2, weights.end()) - weights.begin();
  const int64_t taps = weights[axis];
  if (taps < line_winograd::fewest_taps || taps > line_winograd::most_taps) return std::nullopt;
  auto lines = static_cast<double>(expected_size(output.dim(0), 1));
  for (int64_t other = 2; other < input.rank(); ++other) {
    if (other == axis) continue;
    if (weights[other] != 1 || output.dim(other) != input.dim(other)) return std::nullopt;
    lines *= static_cast<double>(expected_size(output.dim(other), typical_side));
  }
  const int64_t length = expected_size(output.dim(axis), typical_side);
  const double tiles = lines * static_cast<double>(divide_up(length, line_winograd::outputs_of_tile(taps)));
  const auto pairs = static_cast<double>(round_up(weights[0], 16) * weights[1]);
  const auto lanes = static_cast<double>(round_up(weights[0], 16) + round_up(weights[1], 16));
  const double direct =
      std::max(lines * static_cast<double>(length), weight_read_cost) * pairs * static_cast<double>(taps);
  const double transformed =
      std::max(tiles, weight_read_cost) * pairs * line_winograd::positions + tiles * lanes * line_transform_cost;
  return direct > least_gain * transformed ? std::optional(axis) : std::nullopt;
}

Value* transform_along_line(const Match& match, Builder& graph) {
  const std::optional<int64_t> axis = gainful_line(match.root());
  if (!axis) return nullptr;
  const Tensor& filters = match["weights"]->constant();
  const Shape& shape = filters.shape();
  Attributes attributes = match.root().attributes;
  attributes.set({"axis", *axis});
  attributes.set({"taps", shape[*axis]});
  Value* weights =
      graph.constant(line_winograd::transform_filters(filters.reshaped({shape[0], shape[1], shape[*axis]})));
  return graph.add("LineWinogradConv", {match["x"], weights, match["bias"], match["residual"]}, attributes);
}

}  // namespace

void use_winograd(Graph& partition) {
  using pattern::maybe;
  const Rewrite rewrite{
      .name = "winograd",
      .pattern = pattern::op("FusedConv", {"x", pattern::constant("weights"), maybe("bias"), maybe("residual")}),
      .when = [](const Match& match) { return fits_winograd(match.root()) && gains_by_winograd(match.root()); },
      .replace =
          [](const Match& match, Builder& graph) {
            Value* weights = graph.constant(winograd::transform_filters(match["weights"]->constant()));
            return graph.add("WinogradConv", {match["x"], weights, match["bias"], match["residual"]},
                             match.root().attributes);
          },
  };
  const Rewrite rewrites[] = {rewrite,
                              {.name = "line_winograd", .pattern = rewrite.pattern, .replace = transform_along_line}};
  apply_rewrites(partition, rewrites);
}

}  // namespace treadle::cpu
