// What is known of a value before a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "treadle/dtype.h"
#include "treadle/extend/dim.h"

namespace treadle {

inline constexpr int64_t max_rank = 25;

struct Type {
  DType dtype = DType::undefined;
  // The origin shape: the one that the model means. Empty when the rank is unknown.
  Dims shape = {};
  bool has_rank = true;
  // The row-major contents of a small integer or bool tensor, where they follow from shapes and constants.
  std::optional<Dims> elements = {};
  // A container has the dtype `container` and the shape [its bytes]; these two say what it holds.
  ValueKind kind = ValueKind::tensor;
  DType item_dtype = DType::undefined;

  static Type of_unknown_rank(DType dtype) { return {.dtype = dtype, .has_rank = false}; }

  // -1 when unknown.
  int64_t rank() const { return has_rank ? static_cast<int64_t>(shape.size()) : -1; }
  // A negative axis counts from the end.
  Dim dim(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  Dim size() const { return product(shape); }
  // Whether the rank and every dimension are constants.
  bool is_static() const;
  // Whether the two have the same shape in every run.
  bool same_shape(const Type& other) const { return has_rank && other.has_rank && shape == other.shape; }
};

// As in "float32[batch, 384]"; an unknown rank is "float32[...]".
std::string to_string(const Type& type);

}  // namespace treadle
