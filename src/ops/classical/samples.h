// The input of a classical model: a row of features for each sample.
#pragma once

#include "ops/definition.h"

namespace treadle {

inline constexpr DTypeSet feature_dtypes = dtypes::floats | dtypes::indices;

// A vector is one sample.
struct SampleShape {
  Dim samples;
  Dim features;
};

inline SampleShape sample_shape(Inference& op, size_t input = 0) {
  const Type& x = op.input(input);
  op.require(x.rank() == 1 || x.rank() == 2, "needs the shape [samples, features] or [features], not {}", x.shape);
  return {x.rank() == 2 ? x.dim(0) : 1, x.dim(-1)};
}

inline int64_t sample_count(const TensorView& x) { return x.size(0, x.rank() - 1); }

}  // namespace treadle
