// The constants of a quantised model, in the forms that the products of bytes take.
#pragma once

#include <optional>

#include "ops/fused_product/quantized_weights.h"
#include "treadle/extend/builder.h"

namespace treadle::cpu {

// The one zero point of bytes of this type, moved into the range of unsigned ones. Null stands for 0.
std::optional<uint8_t> unsigned_zero_point(DType dtype, const Value* zero_point);

// Of a QuantizeLinear or a DequantizeLinear between float32 and bytes, with one constant and positive scale.
std::optional<ByteScale> byte_scale_of(const Node& conversion);

// The floats that a QuantizeLinear with this scale made the bytes from, or null.
Value* quantized_from(const Value& bytes, ByteScale scale);

// Constant bytes whose columns, or filters, run along `column_axis`, which is one of the first two.
struct ByteWeights {
  Tensor codes;
  int64_t column_axis;
  // One for each column.
  Reals scales;
  Reals zero_points;

  // Nothing unless all are constants, with one scale and zero point or a list of them. Null stands for 1 and for 0.
  static std::optional<ByteWeights> of(const Value& codes, int64_t column_axis, const Value* scales,
                                       const Value* zero_points);
  // Those of a DequantizeLinear to float32. With a single scale, either axis may be asked for.
  static std::optional<ByteWeights> dequantized_by(const Node& conversion, int64_t preferred_axis = 0);

  // The inputs of ByteLinear or ByteConv, without a bias or a residual.
  Values as_inputs(Builder& graph, Value* x) const;
  Tensor dequantized() const;
};

}  // namespace treadle::cpu
