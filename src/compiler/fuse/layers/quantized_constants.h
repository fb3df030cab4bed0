// The constants of a quantised model, in the forms that Quantize, Dequantize and integer layers take.
#pragma once

#include <optional>

#include "ops/fused/quantize.h"
#include "treadle/extend/layer.h"

namespace treadle {

// Takes a QuantizeLinear or a DequantizeLinear. Gives nothing unless it is between float32 and integers of 8 or 16
// bits, with one constant scale and zero point.
std::optional<Quantization> constant_quantization(const Node& conversion);

// Constant 8-bit weights, whose columns or filters run along `column_axis`, which is one of the first two.
struct QuantizedWeights {
  Tensor values;
  int64_t column_axis;
  // These have a number for each column.
  Reals scales;
  Reals zero_points;

  // Gives nothing unless all are constants, with one scale and zero point or a list of them. Null stands for 1 and 0.
  static std::optional<QuantizedWeights> of(const Value& values, int64_t column_axis, const Value* scales,
                                            const Value* zero_points);
  // Takes a DequantizeLinear to float32. With a single scale, either axis may be asked for.
  static std::optional<QuantizedWeights> dequantized_by(const Node& conversion, int64_t preferred_axis = 0);

  // Sets the layer's weights, as int8, and their zero points.
  void give_to(Layer& layer, Builder& graph) const;
  Tensor dequantized() const;
  // Whether no column's sum can leave int32, with inputs that lie at most this far from their zero point.
  bool sums_fit_int32(int64_t max_input) const;
};

}  // namespace treadle
