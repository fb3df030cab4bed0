// Tensors: the data that goes into a model and comes out of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "treadle/dtype.h"
#include "treadle/inline_vector.h"

namespace treadle {

using Shape = InlineVector<int64_t>;

// The product of the dimensions. Throws `LimitError` if one is negative or the product overflows.
int64_t element_count(std::span<const int64_t> shape);
// As in "[2, 7, 384]".
std::string to_string(std::span<const int64_t> shape);

// Whose memory holds a tensor, in the numbers of DLPack.
struct DeviceId {
  static constexpr int32_t host = 1;
  static constexpr int32_t cuda = 2;
  // For a device that DLPack has no number for.
  static constexpr int32_t other = 12;

  int32_t type = host;
  int32_t index = 0;

  bool is_host() const { return type == host; }
  bool operator==(const DeviceId&) const = default;
};

// A contiguous row-major array. Copies share the data.
class Tensor {
 public:
  // No tensor at all: an input left out, or an output not asked for.
  Tensor() = default;
  // Allocates, and fills with zeros.
  Tensor(DType dtype, Shape shape);
  // Allocates, and leaves the elements unset.
  static Tensor uninitialized(DType dtype, Shape shape);
  // Uses the caller's memory, which must outlive the tensor unless `owner` keeps it alive. It must be aligned for its
  // element type. A run never writes to an input.
  static Tensor borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner = {});
  // The same for numbers in a device's memory. Only a run of a model that uses that device can read or write them.
  static Tensor on_device(DeviceId device, DType dtype, Shape shape, const void* data,
                          std::shared_ptr<const void> owner = {});
  // Copies `values`, whose count must fit the shape.
  template <class T>
  static Tensor of(Shape shape, std::span<const T> values) {
    return copy_of(dtype_of<T>(), std::move(shape), values.data(), values.size());
  }
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    return of(std::move(shape), std::span<const T>(values));
  }
  template <class T>
  static Tensor of(Shape shape, std::initializer_list<T> values) {
    return of(std::move(shape), std::span<const T>(values.begin(), values.size()));
  }
  template <class T>
  static Tensor scalar(T value) {
    return of<T>({}, {value});
  }
  static Tensor strings(Shape shape, std::span<const std::string> values);
  // Copies `items` into one sequence, optional or map; `ValueKind` says which items each has.
  static Tensor container(std::span<const Tensor> items);

  explicit operator bool() const { return dtype_ != DType::undefined; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return element_count(shape_); }
  size_t bytes() const { return static_cast<size_t>(size()) * size_of(dtype_); }
  void* data() const { return data_; }
  DeviceId device() const { return device_; }
  // What keeps the data alive; empty if it is borrowed.
  const std::shared_ptr<const void>& owner() const { return owner_; }

  // The elements. Throws `InputError` unless `T` is the element type and they are on the host.
  template <class T>
  std::span<T> values() const {
    require_dtype(dtype_of<std::remove_const_t<T>>());
    return {static_cast<T*>(data_), static_cast<size_t>(size())};
  }
  // A container's items, which share its data.
  std::vector<Tensor> items() const;

  // A copy that owns all its data, the bytes of strings included. Not for a tensor on a device.
  Tensor clone() const;
  // The same data under another shape with as many elements.
  Tensor reshaped(Shape shape) const;

 private:
  static Tensor copy_of(DType dtype, Shape shape, const void* values, size_t count);
  void require_dtype(DType dtype) const;

  DType dtype_ = DType::undefined;
  DeviceId device_;
  Shape shape_;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace treadle
