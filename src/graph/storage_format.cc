#include "treadle/extend/storage_format.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "base/strided_copy.h"
#include "treadle/extend/type.h"

namespace treadle {
namespace {

// The origin shape with the inserted axes, once the format is known to fit it.
template <class Size>
InlineVector<Size> with_inserted_axes(const StorageFormat& format, std::span<const Size> origin) {
  const auto require = [&](bool condition) {
    if (!condition) fail<ModelError>("the shape {} cannot be stored as {}", to_string(origin), format.name());
  };
  InlineVector<Size> shape(origin);
  for (const int8_t axis : format.inserted_axes) {
    require(axis >= 0 && axis <= shape.size());
    shape.insert(shape.begin() + axis, 1);
  }
  require(shape.size() <= max_rank && format.block_axis < static_cast<int64_t>(shape.size()) && format.block >= 1);
  require(format.order.empty() || format.order.size() == shape.size());
  uint32_t seen = 0;
  for (const int8_t axis : format.order) {
    require(axis >= 0 && axis < shape.size() && (seen >> axis & 1U) == 0);
    seen |= 1U << axis;
  }
  return shape;
}

template <class Size>
InlineVector<Size> storage_of(const StorageFormat& format, std::span<const Size> origin) {
  if (format.is_plain()) return origin;
  InlineVector<Size> shape = with_inserted_axes(format, origin);
  if (format.block_axis >= 0) {
    const Dim blocks = ceil_div(shape[format.block_axis], format.block);
    if constexpr (std::is_same_v<Size, Dim>) {
      shape[format.block_axis] = blocks;
    } else {
      shape[format.block_axis] = blocks.value();
    }
  }
  InlineVector<Size> stored = shape;
  for (size_t axis = 0; axis < format.order.size(); ++axis) stored[axis] = shape[format.order[axis]];
  if (format.block_axis >= 0) stored.push_back(format.block);
  return stored;
}

// Copies between a plain tensor and its stored form, walking in the order of storage.
void rearrange(const StorageFormat& format, const TensorView& plain, std::byte* stored, bool packs) {
  const Shape expanded = with_inserted_axes(format, plain.shape);
  const Shape expanded_strides = row_major_strides(expanded);
  Shape shape = format.storage_shape(plain.shape);
  const Shape stored_strides = row_major_strides(shape);
  Shape plain_strides = expanded_strides;
  size_t outer = 0;
  for (size_t axis = 0; axis < expanded.size(); ++axis) {
    const int64_t source = format.order.empty() ? static_cast<int64_t>(axis) : format.order[axis];
    plain_strides[axis] = expanded_strides[source] * (source == format.block_axis ? format.block : 1);
    if (source == format.block_axis) outer = axis;
  }
  const auto element = static_cast<int64_t>(size_of(plain.dtype));
  const auto copy = [&](int64_t first_block) {
    std::byte* origin = plain.as<std::byte>() + (first_block > 0 ? first_block * plain_strides[outer] * element : 0);
    std::byte* storage = stored + (first_block > 0 ? first_block * stored_strides[outer] * element : 0);
    if (packs) {
      strided_copy(shape, element, origin, plain_strides, storage, stored_strides);
    } else {
      strided_copy(shape, element, storage, stored_strides, origin, plain_strides);
    }
  };
  if (format.block_axis < 0) return copy(0);
  plain_strides.push_back(expanded_strides[format.block_axis]);
  const int64_t whole_blocks = expanded[format.block_axis] / format.block;
  const int64_t rest = expanded[format.block_axis] % format.block;
  if (packs && rest > 0 && plain.size() > 0) std::memset(stored, 0, element_count(shape) * element);
  shape[outer] = whole_blocks;
  copy(0);
  shape[outer] = 1;
  shape.back() = rest;
  copy(whole_blocks);
}

// Reads "<word>(1,2,...)" and a space from the front of `text`, if it is there.
Shape take_numbers(std::string_view& text, std::string_view opening) {
  Shape numbers;
  if (!text.starts_with(opening)) return numbers;
  text.remove_prefix(opening.size());
  for (int32_t number = 0; !text.empty() && text.front() != ' ';) {
    const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
    numbers.push_back(number);
    text.remove_prefix(std::min<size_t>(end - text.data() + 1, text.size()));
  }
  text.remove_prefix(std::min<size_t>(1, text.size()));
  return numbers;
}

}  // namespace

StorageFormat StorageFormat::channels_last(int64_t rank) {
  StorageFormat format;
  if (rank < 3) return format;
  format.order.resize(rank);
  std::iota(format.order.begin(), format.order.end(), 0);
  std::rotate(format.order.begin() + 1, format.order.begin() + 2, format.order.end());
  return format;
}

StorageFormat StorageFormat::named(std::string_view name) {
  StorageFormat format;
  std::string_view rest = name;
  for (const int64_t axis : take_numbers(rest, "insert(")) format.inserted_axes.push_back(static_cast<int8_t>(axis));
  for (const int64_t axis : take_numbers(rest, "order(")) format.order.push_back(static_cast<int8_t>(axis));
  if (const Shape block = take_numbers(rest, "block("); block.size() == 2) {
    format.block_axis = static_cast<int8_t>(block[0]);
    format.block = static_cast<int32_t>(block[1]);
  }
  if (format.name() != name) fail<ModelError>("{} is no storage format", quote(name));
  return format;
}

std::string StorageFormat::name() const {
  if (is_plain()) return "plain";
  std::string text;
  if (!inserted_axes.empty()) text += fmt::format("insert({}) ", fmt::join(inserted_axes, ","));
  if (!order.empty()) text += fmt::format("order({}) ", fmt::join(order, ","));
  if (block_axis >= 0) text += fmt::format("block({},{}) ", block_axis, block);
  text.pop_back();
  return text;
}

Dims StorageFormat::storage_dims(std::span<const Dim> origin) const { return storage_of(*this, origin); }

Shape StorageFormat::storage_shape(std::span<const int64_t> origin) const { return storage_of(*this, origin); }

void StorageFormat::pack(const TensorView& plain, void* stored) const {
  rearrange(*this, plain, static_cast<std::byte*>(stored), /*packs=*/true);
}

void StorageFormat::unpack(const void* stored, const TensorView& plain) const {
  rearrange(*this, plain, static_cast<std::byte*>(const_cast<void*>(stored)), /*packs=*/false);
}

}  // namespace treadle
