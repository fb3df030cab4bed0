#include "engines/cpu/conv/integer_weights.h"

#include "engines/cpu/conv/weight_formats.h"

namespace treadle::cpu {

IntegerWeights::IntegerWeights(const Node& layer, const IntegerFunctions& functions) {
  const Value& weights = *layer.input(layer_input::weights);
  const int64_t groups = layer.op() == fused_convolution ? layer.attributes.integer("group") : 1;
  const int64_t column_axis = Layer::of(layer).weight_column_axis();
  Shape shape = weight_shape(layer);
  group_columns_ = shape[column_axis] /= groups;
  depth_ = divide_up(shape[1 - column_axis], word_bytes) * element_count(std::span(shape).subspan(2));
  const int64_t group_words = packed_size(depth_, group_columns_);
  if (weights.format.is_plain()) {
    StorageFormat format{
        .order = {0}, .block_axis = 0, .block = panel_width, .inner_block_axis = 1, .inner_block = word_bytes};
    for (int64_t axis = 2; axis < std::ssize(shape); ++axis) format.order.push_back(static_cast<int8_t>(axis));
    format.order.push_back(1);
    repacked_.resize(groups * group_words);
    for (int64_t group = 0; group < groups && group_words > 0; ++group) {
      format.pack({DType::int8, shape, static_cast<int8_t*>(weights.constant().data()) + group * element_count(shape)},
                  &repacked_[group * group_words]);
    }
  }
  // A group's sums run on to the end of its last panel, where the next group's then replace them.
  sums_.resize(groups * group_columns_ + panel_width);
  for (int64_t group = 0; group < groups; ++group) {
    surveys_.push_back(functions.survey_weights(panels(weights.constant().data(), group), depth_, group_columns_,
                                                &sums_[group * group_columns_], true));
  }
}

// At the points (1, 1), the transform is the sum of the taps times 16.
std::vector<int32_t> winograd_weight_sums(const winograd::Layout& layout, const Tensor& stored) {
  constexpr int64_t position_of_sum = winograd::square::side + 1;
  const int64_t pairs = divide_up(layout.channels, 2);
  std::vector<int32_t> sums(round_up(layout.filters, panel_width));
  for (int64_t first = 0; first < layout.filters; first += panel_width) {
    const int16_t* weights = static_cast<const int16_t*>(stored.data()) +
                             (first / panel_width * layout.positions + position_of_sum) * pairs * 2 * panel_width;
    for (int64_t index = 0; index < pairs * 2 * panel_width; ++index)
      sums[first + index / 2 % panel_width] += weights[index] / 16;
  }
  return sums;
}

DepthwiseWords depthwise_words(const Node& layer, InstructionSet set) {
  const Shape shape = weight_shape(layer);
  const int64_t channels = shape.front();
  const int64_t width = shape.back();
  const int64_t taps = element_count(shape) / channels;
  const Value* zero_points = layer.input(layer_input::weight_zero_points);
  // Less a zero point, a weight may need nine bits.
  const bool takes_bytes = includes(set, InstructionSet::avx512_vnni) && zero_points == nullptr;
  const int64_t rows = takes_bytes ? 3 : 2;
  const int64_t bits = takes_bytes ? 8 : 16;
  DepthwiseWords result{
      rows, std::vector<int32_t>(divide_up(taps, rows * std::max<int64_t>(width, 1)) * width * channels + panel_width),
      std::vector<int32_t>(channels + panel_width)};
  const std::span<const int8_t> panels = layer.input(layer_input::weights)->constant().values<int8_t>();
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto zero_point =
        static_cast<int8_t>(zero_points != nullptr ? element_as<int32_t>(zero_points->constant(), channel) : 0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int32_t weight =
          panels[(channel / panel_width * taps + tap) * panel_width + channel % panel_width] - zero_point;
      const int64_t row = tap / width;
      result.words[(row / rows * width + tap % width) * channels + channel] |=
          static_cast<int32_t>((weight & ((1U << bits) - 1)) << (row % rows * bits));
      result.sums[channel] += weight;
    }
  }
  return result;
}

}  // namespace treadle::cpu
