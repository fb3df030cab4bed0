#include "treadle/tensor.h"

#include <fmt/ranges.h>

#include <cstring>

#include "base/arithmetic.h"
#include "base/container.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/strided_copy.h"

namespace treadle {
namespace {

void require_on_host(const Tensor& tensor) {
  if (!tensor.device().is_host()) fail<InputError>("the tensor is in a device's memory, which the host cannot read");
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  // Leaves room to multiply by an element's size. The other dimensions of an empty tensor must fit too, as strides do.
  constexpr int64_t most_elements = int64_t{1} << 58;
  int64_t count = 1;
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail<LimitError>("the shape {} has a negative dimension", to_string(shape));
    is_empty = is_empty || size == 0;
    count = saturating_multiply(count, std::max<int64_t>(size, 1));
  }
  if (count > most_elements) fail<LimitError>("the shape {} has more than 2^58 elements", to_string(shape));
  return is_empty ? 0 : count;
}

std::string to_string(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Tensor::Tensor(DType dtype, Shape shape) : Tensor(uninitialized(dtype, std::move(shape))) {
  std::memset(data_, 0, bytes());
}

Tensor Tensor::uninitialized(DType dtype, Shape shape) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  std::shared_ptr<std::byte> memory = allocate_from_heap(tensor.bytes());
  tensor.data_ = memory.get();
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::on_device(DeviceId device, DType dtype, Shape shape, const void* data,
                         std::shared_ptr<const void> owner) {
  if (!device.is_host() && (dtype == DType::string || dtype == DType::container)) {
    fail<InputError>("strings, sequences and optionals cannot be in a device's memory");
  }
  Tensor tensor = borrow(dtype, std::move(shape), data, std::move(owner));
  tensor.device_ = device;
  return tensor;
}

Tensor Tensor::copy_of(DType dtype, Shape shape, const void* values, size_t count) {
  if (element_count(shape) != count) fail<InputError>("{} values do not fill the shape {}", count, to_string(shape));
  return borrow(dtype, std::move(shape), values).clone();
}

Tensor Tensor::strings(Shape shape, std::span<const std::string> values) {
  return of(std::move(shape), std::vector<std::string_view>(values.begin(), values.end()));
}

Tensor Tensor::container(std::span<const Tensor> items) {
  for (const Tensor& item : items) require_on_host(item);
  const std::vector<TensorView> views(items.begin(), items.end());
  const Tensor packed = uninitialized(DType::container, {container_size(views)});
  write_container(views, packed.data());
  bool has_strings = false;
  for_each_string(packed, [&](std::string_view&) { has_strings = true; });
  return has_strings ? packed.clone() : packed;
}

std::vector<Tensor> Tensor::items() const {
  std::vector<Tensor> result;
  for (const TensorView& item : read_container(*this))
    result.push_back(borrow(item.dtype, item.shape, item.data, owner_));
  return result;
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  require_on_host(*this);
  const std::shared_ptr<std::byte> memory = allocate_from_heap(bytes() + text_bytes(*this));
  copy_bytes(memory.get(), data_, bytes());
  Tensor copy = borrow(dtype_, shape_, memory.get(), memory);
  char* next = reinterpret_cast<char*>(memory.get() + bytes());
  for_each_string(copy, [&](std::string_view& text) {
    text = {next, text.copy(next, text.size())};
    next += text.size();
  });
  return copy;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size()) fail<InputError>("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  return on_device(device_, dtype_, std::move(shape), data_, owner_);
}

void Tensor::require_dtype(DType dtype) const {
  require_on_host(*this);
  if (dtype != dtype_) fail<InputError>("the tensor holds {}, not {}", name_of(dtype_), name_of(dtype));
}

}  // namespace treadle
