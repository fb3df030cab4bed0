#include "engines/cpu/products/rewrites/use_winograd.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/fused_product/winograd_filter.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

// Costs are in multiply-adds. Reading a weight from memory takes as long as this many.
constexpr double weight_read_cost = 20;
// Of transforming one channel of one tile, either way.
constexpr double transform_cost = 400;
// The direct way loses less time between blocks, and its weights take a quarter of the memory.
constexpr double least_gain = 1.4;
// What an image is taken to measure when only the run will tell.
constexpr int64_t typical_side = 20;

bool fits_winograd(const Node& convolution) {
  const Type& weights = convolution.input(1)->type;
  const auto all_one = [&](std::string_view name) {
    return std::ranges::all_of(convolution.attributes.integers(name), [](int64_t value) { return value == 1; });
  };
  return convolution.input(0)->type.rank() == 4 && weights.dim(2) == winograd::filter_side &&
         weights.dim(3) == winograd::filter_side && convolution.attributes.integer("group") == 1 &&
         all_one("strides") && all_one("dilations");
}

bool gains_by_winograd(const Node& convolution) {
  const auto size = [](Dim dim, int64_t typical) {
    return dim.is_constant() ? dim.value() : std::clamp(typical, dim.range().min, dim.range().max);
  };
  const Type& output = convolution.output()->type;
  auto pixels = static_cast<double>(size(output.dim(0), 1));
  double tiles = pixels;
  for (const int64_t axis : {2, 3}) {
    const int64_t side = size(output.dim(axis), typical_side);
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
  apply_rewrites(partition, {&rewrite, 1});
}

}  // namespace treadle::cpu
