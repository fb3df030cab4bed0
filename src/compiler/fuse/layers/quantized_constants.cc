#include "compiler/fuse/layers/quantized_constants.h"

#include <algorithm>
#include <cstdlib>

#include "compiler/fuse/layers/layer_patterns.h"

namespace treadle {
namespace {

std::optional<Reals> for_each_column(const Value* numbers, int64_t columns, float if_absent) {
  if (numbers == nullptr) return Reals(columns, if_absent);
  if (!numbers->is_constant() || numbers->type.rank() > 1) return std::nullopt;
  Reals values = read_as<float>(numbers->constant());
  if (values.size() == 1) return Reals(columns, values.front());
  return std::ssize(values) == columns ? std::optional(values) : std::nullopt;
}

}  // namespace

std::optional<Quantization> constant_quantization(const Node& conversion) {
  const bool quantizes = conversion.op() == "QuantizeLinear";
  const DType floats = (quantizes ? conversion.input(0) : conversion.output())->type.dtype;
  const DType integers = (quantizes ? conversion.output() : conversion.input(0))->type.dtype;
  const std::optional<double> scale = scalar_of(conversion.input(1));
  const std::optional<double> zero_point = conversion.input(2) != nullptr ? scalar_of(conversion.input(2)) : 0;
  if (!scale || !zero_point || !quantized_integers.contains(integers) || floats != DType::float32 ||
      conversion.input(1)->type.dtype != DType::float32 ||
      (quantizes && conversion.attributes.integer("precision") != 0)) {
    return std::nullopt;
  }
  const Quantization quantization{integers, static_cast<float>(*scale), static_cast<int32_t>(*zero_point)};
  return quantization.is_sound() ? std::optional(quantization) : std::nullopt;
}

std::optional<QuantizedWeights> QuantizedWeights::of(const Value& values, int64_t column_axis, const Value* scales,
                                                     const Value* zero_points) {
  if (!values.is_constant() || !(DType::int8 | DType::uint8).contains(values.type.dtype) || values.type.rank() < 2 ||
      values.constant().size() == 0 || column_axis < 0 || column_axis > 1) {
    return std::nullopt;
  }
  const int64_t columns = values.constant().shape()[column_axis];
  std::optional<Reals> all_scales = for_each_column(scales, columns, 1);
  std::optional<Reals> all_zero_points = for_each_column(zero_points, columns, 0);
  if (!all_scales || !all_zero_points) return std::nullopt;
  return QuantizedWeights{values.constant(), column_axis, std::move(*all_scales), std::move(*all_zero_points)};
}

std::optional<QuantizedWeights> QuantizedWeights::dequantized_by(const Node& conversion, int64_t preferred_axis) {
  if (conversion.output()->type.dtype != DType::float32 || conversion.attributes.integer("block_size") != 0) {
    return std::nullopt;
  }
  const Value& values = *conversion.input(0);
  const int64_t axis = conversion.attributes.integer("axis");
  const int64_t stated_axis = axis < 0 ? axis + values.type.rank() : axis;
  return of(values, scalar_of(conversion.input(1)) ? preferred_axis : stated_axis, conversion.input(1),
            conversion.input(2));
}

void QuantizedWeights::give_to(Layer& layer, Builder& graph) const {
  const int offset = values.dtype() == DType::uint8 ? 128 : 0;
  Tensor weights = values;
  if (offset != 0) {
    weights = Tensor::uninitialized(DType::int8, values.shape());
    std::ranges::transform(values.values<uint8_t>(), weights.values<int8_t>().begin(),
                           [](uint8_t value) { return static_cast<int8_t>(value - 128); });
  }
  layer.weights = graph.constant(weights);
  std::vector<int32_t> shifted;
  for (const float zero_point : zero_points) shifted.push_back(static_cast<int32_t>(zero_point) - offset);
  if (std::ranges::count(shifted, 0) < std::ssize(shifted)) layer.weight_zero_points = list_constant(graph, shifted);
}

bool QuantizedWeights::sums_fit_int32(int64_t max_input) const {
  const TensorView view = values;
  const int64_t max_norm = INT32_MAX / max_input;
  if (view.size() / view.dim(column_axis) * UINT8_MAX <= max_norm) return true;
  const int64_t inner = view.size(column_axis + 1, view.rank());
  Integers norms(zero_points.size());
  for (int64_t line = 0; line < view.size(0, column_axis + 1); ++line) {
    const size_t column = line % norms.size();
    const auto zero_point = static_cast<int>(zero_points[column]);
    for (int64_t index = line * inner; index < (line + 1) * inner; ++index) {
      const int weight = view.dtype == DType::int8 ? view.as<int8_t>()[index] : view.as<uint8_t>()[index];
      norms[column] += std::abs(weight - zero_point);
    }
  }
  return std::ranges::max(norms) <= max_norm;
}

Tensor QuantizedWeights::dequantized() const {
  const TensorView view = values;
  const int64_t inner = view.size(column_axis + 1, view.rank());
  Reals numbers = read_as<float>(values);
  for (int64_t line = 0; line < view.size(0, column_axis + 1); ++line) {
    const size_t column = line % scales.size();
    for (float& number : std::span(numbers).subspan(line * inner, inner))
      number = (number - zero_points[column]) * scales[column];
  }
  return Tensor::of(values.shape(), numbers);
}

}  // namespace treadle
