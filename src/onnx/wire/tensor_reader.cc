#include "onnx/wire/tensor_reader.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "onnx/wire/declared_type.h"
#include "onnx/wire/fields.h"
#include "onnx/wire/import_limits.h"
#include "treadle/extend/dtype_set.h"
#include "treadle/extend/tensor_view.h"
#include "treadle/extend/type.h"

namespace treadle::onnx {
namespace {

static_assert(std::endian::native == std::endian::little,
              "tensors share the bytes of ONNX files, which are little-endian");

// A TensorProto. Its data is in one of the lists, or is external.
struct TensorFields {
  std::vector<int64_t> dims;
  int64_t dtype = 0;
  // Pieces of raw_data, float_data or double_data, all of which hold elements as memory does.
  std::vector<std::string_view> pieces;
  // int32_data, int64_data or uint64_data.
  std::vector<int64_t> integers;
  std::vector<std::string_view> strings;
  bool is_external = false;
  ExternalReference external;
};

void read_external_entry(std::string_view bytes, ExternalReference& reference) {
  const auto [key, value] = read_entry(bytes);
  if (key == "location") reference.location = value;
  if (key == "offset") reference.offset = value;
  if (key == "length") reference.length = value;
}

TensorFields read_tensor_fields(std::string_view message) {
  TensorFields tensor;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: field.append_integers(tensor.dims); break;
      case 2: tensor.dtype = field.integer(); break;
      case 4: tensor.pieces.push_back(field.fixed_elements(sizeof(float))); break;
      case 5:
      case 7:
      case 11: field.append_integers(tensor.integers); break;
      case 6: tensor.strings.push_back(field.bytes()); break;
      case 9: tensor.pieces.push_back(field.bytes()); break;
      case 10: tensor.pieces.push_back(field.fixed_elements(sizeof(double))); break;
      case 13: read_external_entry(field.bytes(), tensor.external); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

Shape checked_shape(const std::vector<int64_t>& dims) {
  if (dims.size() > max_rank) fail<LimitError>("it has rank {}, and the limit is {}", dims.size(), max_rank);
  if (std::ranges::any_of(dims, [](int64_t size) { return size < 0; })) {
    fail<ModelError>("its shape {} has a negative dimension", to_string(dims));
  }
  return {dims.begin(), dims.end()};
}

// How many bits an element takes in a file, if fewer than in memory; otherwise 0.
int packed_bits(DType dtype) {
  if ((DType::int2 | DType::uint2).contains(dtype)) return 2;
  if ((DType::int4 | DType::uint4 | DType::float4_e2m1fn).contains(dtype)) return 4;
  return (DType::float6_e2m3fn | DType::float6_e3m2fn).contains(dtype) ? 6 : 0;
}

// Elements follow one another from the lowest bit of the first byte.
Tensor unpack_bits(DType dtype, const Shape& shape, int bits, std::span<const std::byte> packed) {
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  const std::byte* next = packed.data();
  unsigned window = 0;
  int held = 0;
  for (uint8_t& element : std::span(static_cast<uint8_t*>(tensor.data()), tensor.bytes())) {
    if (held < bits) {
      window |= std::to_integer<unsigned>(*next++) << held;
      held += 8;
    }
    element = window & ((1U << bits) - 1);
    window >>= bits;
    held -= bits;
  }
  return tensor;
}

SharedBytes owned_by(std::shared_ptr<const std::string> bytes) { return {std::as_bytes(std::span(*bytes)), bytes}; }

SharedBytes join_pieces(const std::vector<std::string_view>& pieces) {
  auto joined = std::make_shared<std::string>();
  for (const std::string_view piece : pieces) joined->append(piece);
  return owned_by(std::move(joined));
}

// Each integer holds the bits of one element, or one byte of packed elements.
SharedBytes narrow_integers(const std::vector<int64_t>& integers, size_t size) {
  auto narrowed = std::make_shared<std::string>(integers.size() * size, '\0');
  for (size_t index = 0; index < integers.size(); ++index) {
    std::memcpy(narrowed->data() + index * size, &integers[index], size);
  }
  return owned_by(std::move(narrowed));
}

// Writers may use any byte for true, and C++ allows only 1.
Tensor normalize_booleans(const Shape& shape, std::span<const std::byte> bytes) {
  Tensor tensor = Tensor::uninitialized(DType::boolean, shape);
  std::ranges::transform(bytes, tensor.values<bool>().begin(), [](std::byte byte) { return byte != std::byte{0}; });
  return tensor;
}

// Where the value at `position` of a sparse tensor lies. `indices` holds flat positions, or a row of coordinates each.
int64_t flat_position(const std::vector<int64_t>& indices, bool is_flat, int64_t position, const Shape& shape) {
  const Shape extents = is_flat ? Shape{element_count(shape)} : shape;
  int64_t flat = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t index = indices[position * extents.size() + axis];
    if (index < 0 || index >= extents[axis]) {
      fail<ModelError>("the sparse index {} is outside its shape {}", index, to_string(shape));
    }
    flat = flat * extents[axis] + index;
  }
  return flat;
}

}  // namespace

Tensor TensorReader::read(std::string_view message, bool is_sparse) {
  Tensor& tensor = known_[message.data()];
  if (!tensor) tensor = is_sparse ? read_sparse(message) : read_dense(message);
  return tensor;
}

Tensor TensorReader::read_dense(std::string_view message) {
  const TensorFields fields = read_tensor_fields(message);
  const DType dtype = dtype_numbered(fields.dtype);
  if (dtype == DType::undefined) fail<ModelError>("its element type, number {}, is unknown", fields.dtype);
  const Shape shape = checked_shape(fields.dims);
  const int64_t count = element_count(shape);
  if (dtype == DType::string) {
    if (fields.strings.size() != count) {
      fail<ModelError>("it has {} strings, but its shape {} needs {}", fields.strings.size(), to_string(shape), count);
    }
    return Tensor::of(shape, fields.strings);
  }

  const bool is_listed = !fields.is_external && !fields.integers.empty();
  // A listed 6-bit element has an integer to itself.
  const int bits = is_listed && packed_bits(dtype) == 6 ? 0 : packed_bits(dtype);
  const size_t needed = bits > 0 ? divide_up(count * bits, 8) : count * size_of(dtype);
  SharedBytes data;
  if (fields.is_external) {
    data = external_.read(fields.external, needed);
  } else if (is_listed) {
    if ((DType::float32 | DType::float64 | DType::complex64 | DType::complex128).contains(dtype)) {
      fail<ModelError>("it holds {}, but its data is a list of integers", name_of(dtype));
    }
    data = narrow_integers(fields.integers, size_of(dtype));
  } else if (fields.pieces.size() == 1) {
    data = {std::as_bytes(std::span(fields.pieces.front())), owner_};
  } else {
    data = join_pieces(fields.pieces);
  }
  if (data.bytes.size() != needed) {
    fail<ModelError>("it has {} bytes of data, but {}{} needs {}", data.bytes.size(), name_of(dtype), to_string(shape),
                     needed);
  }

  if (count == 0) return {dtype, shape};
  if (bits > 0) return unpack_bits(dtype, shape, bits, data.bytes);
  if (dtype == DType::boolean) return normalize_booleans(shape, data.bytes);
  return Tensor::borrow(dtype, shape, data.bytes.data(), data.owner);
}

Tensor TensorReader::read_sparse(std::string_view message) {
  Tensor values;
  Tensor indices(DType::int64, {0});
  std::vector<int64_t> dims;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) values = read_dense(field.bytes());
    if (field.number() == 2) indices = read_dense(field.bytes());
    if (field.number() == 3) field.append_integers(dims);
  }
  if (!values) fail<ModelError>("it is sparse, and has no values");
  const Shape shape = checked_shape(dims);
  const int64_t count = values.size();
  const bool is_flat = indices.shape() == Shape{count};
  if (!dtypes::signed_integers.contains(indices.dtype()) ||
      !(is_flat || indices.shape() == Shape{count, static_cast<int64_t>(shape.size())})) {
    fail<ModelError>("its sparse indices, {}{}, do not fit {} values in the shape {}", name_of(indices.dtype()),
                     to_string(indices.shape()), count, to_string(shape));
  }
  const size_t size = size_of(values.dtype());
  densified_bytes_ += element_count(shape) * size;
  if (densified_bytes_ > max_densified_bytes) {
    fail<LimitError>("the model's sparse tensors would take more than {} bytes when made dense", max_densified_bytes);
  }

  const Tensor dense(values.dtype(), shape);
  const std::vector<int64_t> positions = read_as<int64_t>(indices);
  for (int64_t position = 0; position < count; ++position) {
    std::memcpy(static_cast<std::byte*>(dense.data()) + flat_position(positions, is_flat, position, shape) * size,
                static_cast<const std::byte*>(values.data()) + position * size, size);
  }
  // The bytes of the strings still belong to `values`.
  return dense.dtype() == DType::string ? dense.clone() : dense;
}

}  // namespace treadle::onnx
