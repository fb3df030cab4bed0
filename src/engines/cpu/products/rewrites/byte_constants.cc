#include "engines/cpu/products/rewrites/byte_constants.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

constexpr DTypeSet byte_dtypes = DType::int8 | DType::uint8;
// From a signed byte to the unsigned one that takes its place.
constexpr int sign_offset = 128;

std::optional<Reals> for_each_column(const Value* numbers, int64_t columns, float if_absent) {
  if (numbers == nullptr) return Reals(columns, if_absent);
  if (!numbers->is_constant() || numbers->type.rank() > 1) return std::nullopt;
  Reals values = read_as<float>(numbers->constant());
  if (values.size() == 1) return Reals(columns, values.front());
  return std::ssize(values) == columns ? std::optional(values) : std::nullopt;
}

}  // namespace

std::optional<uint8_t> unsigned_zero_point(DType dtype, const Value* zero_point) {
  const std::optional<double> number = zero_point != nullptr ? scalar_of(zero_point) : 0;
  if (!number || !byte_dtypes.contains(dtype)) return std::nullopt;
  return static_cast<uint8_t>(*number + (dtype == DType::int8 ? sign_offset : 0));
}

std::optional<ByteScale> byte_scale_of(const Node& conversion) {
  const bool quantizes = conversion.op() == "QuantizeLinear";
  const Value* floats = quantizes ? conversion.input(0) : conversion.output();
  const Value* bytes = quantizes ? conversion.output() : conversion.input(0);
  const std::optional<uint8_t> zero_point = unsigned_zero_point(bytes->type.dtype, conversion.input(2));
  const auto scale = static_cast<float>(scalar_of(conversion.input(1)).value_or(0));
  if (!zero_point || scale <= 0 || !std::isnormal(scale) || !std::isnormal(scale * 2 * sign_offset) ||
      floats->type.dtype != DType::float32 || conversion.input(1)->type.dtype != DType::float32 ||
      (quantizes && conversion.attributes.integer("precision") != 0)) {
    return std::nullopt;
  }
  return ByteScale{scale, *zero_point};
}

Value* quantized_from(const Value& bytes, ByteScale scale) {
  const Node* quantizer = bytes.produced_by("QuantizeLinear");
  return quantizer != nullptr && byte_scale_of(*quantizer) == scale ? quantizer->input(0) : nullptr;
}

std::optional<ByteWeights> ByteWeights::dequantized_by(const Node& conversion, int64_t preferred_axis) {
  if (conversion.output()->type.dtype != DType::float32 || conversion.attributes.integer("block_size") != 0) {
    return std::nullopt;
  }
  const Value& codes = *conversion.input(0);
  const int64_t axis = conversion.attributes.integer("axis");
  const int64_t stated_axis = axis < 0 ? axis + codes.type.rank() : axis;
  return of(codes, scalar_of(conversion.input(1)) ? preferred_axis : stated_axis, conversion.input(1),
            conversion.input(2));
}

std::optional<ByteWeights> ByteWeights::of(const Value& codes, int64_t column_axis, const Value* scales,
                                           const Value* zero_points) {
  if (!codes.is_constant() || !byte_dtypes.contains(codes.type.dtype) || codes.type.rank() < 2 ||
      codes.constant().size() == 0 || column_axis < 0 || column_axis > 1) {
    return std::nullopt;
  }
  const int64_t columns = codes.constant().shape()[column_axis];
  std::optional<Reals> all_scales = for_each_column(scales, columns, 1);
  std::optional<Reals> all_zero_points = for_each_column(zero_points, columns, 0);
  if (!all_scales || !all_zero_points) return std::nullopt;
  return ByteWeights{codes.constant(), column_axis, std::move(*all_scales), std::move(*all_zero_points)};
}

Values ByteWeights::as_inputs(Builder& graph, Value* x) const {
  const TensorView view = codes;
  const int64_t columns = view.dim(column_axis);
  const int64_t depth = view.dim(1 - column_axis);
  const int64_t taps = view.size(2, view.rank());
  const int64_t word_count = divide_up(depth, bytes_per_word);
  const bool is_matrix = view.rank() == 2;
  Shape shape = codes.shape();
  shape[0] = is_matrix ? word_count : columns;
  shape[1] = is_matrix ? columns : word_count;
  const int64_t column_step = (is_matrix ? 1 : word_count * taps) * bytes_per_word;
  const int64_t word_step = (is_matrix ? columns : taps) * bytes_per_word;
  const int offset = view.dtype == DType::uint8 ? sign_offset : 0;

  Tensor words(DType::uint32, shape);
  std::vector<uint32_t> sums(columns);
  const auto* source = static_cast<const uint8_t*>(view.data);
  auto* const target = static_cast<int8_t*>(words.data());
  for (int64_t outer = 0; outer < view.dim(0); ++outer) {
    for (int64_t inner = 0, count = view.dim(1); inner < count; ++inner) {
      const int64_t column = column_axis == 0 ? outer : inner;
      const uint64_t k = column_axis == 0 ? inner : outer;
      int8_t* place = target + column * column_step + k / bytes_per_word * word_step + k % bytes_per_word;
      for (int64_t tap = 0; tap < taps; ++tap, place += bytes_per_word) {
        const auto code = static_cast<int8_t>(*source++ - offset);
        *place = code;
        sums[column] += code;
      }
    }
  }
  std::vector<int32_t> shifted(columns);
  std::ranges::transform(zero_points, shifted.begin(),
                         [&](float number) { return static_cast<int32_t>(number) - offset; });
  const bool is_centered = std::ranges::all_of(shifted, [](int32_t number) { return number == 0; });
  return {x,
          graph.constant(words),
          nullptr,
          nullptr,
          graph.constant(Tensor::of({columns}, scales)),
          is_centered ? nullptr : graph.constant(Tensor::of({columns}, shifted)),
          graph.constant(Tensor::of({columns}, std::vector<int32_t>(sums.begin(), sums.end())))};
}

Tensor ByteWeights::dequantized() const {
  const TensorView view = codes;
  const int64_t inner = view.size(column_axis + 1, view.rank());
  Reals values = read_as<float>(codes);
  for (int64_t line = 0; line < view.size(0, column_axis + 1); ++line) {
    const size_t column = line % scales.size();
    for (float& value : std::span(values).subspan(line * inner, inner))
      value = (value - zero_points[column]) * scales[column];
  }
  return Tensor::of(codes.shape(), values);
}

}  // namespace treadle::cpu
