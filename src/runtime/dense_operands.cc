#include "runtime/dense_operands.h"

#include <cstring>

#include "treadle/extend/strides.h"

namespace treadle {
namespace {

// Calls `copy(strided, dense, bytes)` for each row.
template <class Copy>
void for_each_view_row(const TensorView& view, const StorageFormat& format, int64_t pitch, const Tensor& dense,
                       const Copy& copy) {
  const size_t size = size_of(dense.dtype());
  const int64_t columns = view.dim(axis_stored_at(format, view.rank() - 1));
  for (int64_t row = 0; row * columns < view.size(); ++row) {
    copy(view.as<std::byte>() + row * pitch * size, static_cast<std::byte*>(dense.data()) + row * columns * size,
         columns * size);
  }
}

TensorView made_dense(const TensorView& view, const Value& value, int64_t pitch, std::optional<Tensor>& dense) {
  if (!dense) dense = gather_view(view, value.format, pitch);
  return *dense;
}

}  // namespace

Tensor gather_view(const TensorView& view, const StorageFormat& format, int64_t pitch) {
  Tensor dense = Tensor::uninitialized(view.dtype, Shape(view.shape));
  for_each_view_row(view, format, pitch, dense,
                    [](const std::byte* from, std::byte* to, size_t bytes) { std::memcpy(to, from, bytes); });
  return dense;
}

TensorView DenseOperands::input(size_t index) const {
  const int64_t pitch = pitches_.input(index);
  return pitch != 0 ? made_dense(launch_.input(index), *node().input(index), pitch, inputs_[index])
                    : launch_.input(index);
}

TensorView DenseOperands::output(size_t index) const {
  const int64_t pitch = pitches_.output(index);
  return pitch != 0 ? made_dense(launch_.output(index), *node().output(index), pitch, outputs_[index])
                    : launch_.output(index);
}

void DenseOperands::write_back() const {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const std::optional<Tensor>& dense = outputs_[index];
    if (!dense) continue;
    for_each_view_row(launch_.output(index), node().output(index)->format, pitches_.output(index), *dense,
                      [](std::byte* to, const std::byte* from, size_t bytes) { std::memcpy(to, from, bytes); });
  }
}

}  // namespace treadle
