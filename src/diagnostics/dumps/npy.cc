#include "treadle/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/fail.h"
#include "base/file.h"
#include "base/platform/output_file.h"
#include "treadle/extend/dtype_set.h"
#include "treadle/extend/type.h"

namespace treadle {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

constexpr auto npy_codes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::boolean, "b1"},
    {DType::int8, "i1"},
    {DType::int16, "i2"},
    {DType::int32, "i4"},
    {DType::int64, "i8"},
    {DType::uint8, "u1"},
    {DType::uint16, "u2"},
    {DType::uint32, "u4"},
    {DType::uint64, "u8"},
    {DType::float16, "f2"},
    {DType::float32, "f4"},
    {DType::float64, "f8"},
    {DType::complex64, "c8"},
    {DType::complex128, "c16"},
});
constexpr DTypeSet nameless_in_npy = dtypes::narrow_floats | dtypes::narrow_integers | DType::bfloat16;

struct NpyHeader {
  DType dtype = DType::undefined;
  // NumPy's letter for the type.
  char kind = 0;
  size_t element_bytes = 0;
  bool is_big_endian = false;
  bool is_fortran_order = false;
  Shape shape;
};

void require_npy(bool condition, const std::string& fault) {
  if (!condition) throw InputError(fault);
}

std::string_view skip_any(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The text from a key's value on. The header is a Python dict.
std::string_view header_value(std::string_view header, std::string_view key) {
  const size_t start = header.find(key);
  require_npy(start != std::string_view::npos, fmt::format("its header lacks {:?}", key));
  return skip_any(header.substr(start + key.size()), "'\": ");
}

template <class Integer>
Integer take_number(std::string_view& text) {
  Integer number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require_npy(error == std::errc(), "its header is damaged");
  text.remove_prefix(end - text.data());
  return number;
}

void parse_element_type(std::string_view text, DType expected, NpyHeader& header) {
  std::string_view code = text.substr(0, text.find_first_of("'\""));
  header.is_big_endian = code.starts_with('>');
  code = skip_any(code, "<>|=");
  require_npy(!code.starts_with('O'), "it holds pickled objects; save strings with .astype(str)");
  const std::string unknown = fmt::format("no tensor can hold its element type, {:?}", code);
  require_npy(code.size() >= 2 && std::isdigit(static_cast<unsigned char>(code[1])) != 0, unknown);
  header.kind = code.front();
  std::string_view size = code.substr(1);
  header.element_bytes = size_t{take_number<uint32_t>(size)} * (header.kind == 'U' ? sizeof(char32_t) : 1);

  for (const auto& [dtype, known] : npy_codes) {
    if (known == code) header.dtype = dtype;
  }
  if (header.kind == 'S' || header.kind == 'U') header.dtype = DType::string;
  if ((header.kind == 'V' || code == "f1") && nameless_in_npy.contains(expected) &&
      size_of(expected) == header.element_bytes) {
    header.dtype = expected;
  }
  require_npy(header.dtype != DType::undefined && header.element_bytes > 0, unknown);
}

// Leaves the data in `contents`.
NpyHeader take_header(std::string_view& contents, DType expected) {
  const size_t length_start = npy_magic.size() + 2;
  require_npy(contents.starts_with(npy_magic) && contents.size() >= length_start + sizeof(uint32_t),
              "it is not an .npy file; write one with numpy.save, or name a TensorProto .pb");
  const int version = static_cast<unsigned char>(contents[npy_magic.size()]);
  require_npy(version >= 1 && version <= 3, fmt::format("its version is {}, and only 1 to 3 are known", version));
  const size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, &contents[length_start], length_bytes);
  contents.remove_prefix(length_start + length_bytes);
  require_npy(length <= contents.size(), "it is cut short");
  const std::string_view text = contents.substr(0, length);
  contents.remove_prefix(length);

  NpyHeader header;
  parse_element_type(header_value(text, "descr"), expected, header);
  header.is_fortran_order = header_value(text, "fortran_order").starts_with("True");
  for (std::string_view sizes = skip_any(header_value(text, "shape"), "( "); !sizes.starts_with(')');) {
    require_npy(header.shape.size() < max_rank, fmt::format("its rank is above the limit of {}", max_rank));
    header.shape.push_back(take_number<int64_t>(sizes));
    sizes = skip_any(sizes, "L, ");
  }
  return header;
}

void swap_byte_order(std::string& data, const NpyHeader& header) {
  const size_t word = header.kind == 'U'   ? sizeof(char32_t)
                      : header.kind == 'c' ? header.element_bytes / 2
                      : header.kind == 'S' ? 1
                                           : header.element_bytes;
  for (size_t start = 0; start < data.size(); start += word) std::reverse(&data[start], &data[start + word]);
}

std::string from_fortran_order(const std::string& data, const NpyHeader& header) {
  std::string ordered(data.size(), 0);
  const size_t count = data.size() / header.element_bytes;
  for (size_t source = 0; source < count; ++source) {
    size_t target = 0;
    size_t rest = source;
    for (const int64_t size : header.shape) {
      target = target * size + rest % size;
      rest /= size;
    }
    data.copy(&ordered[target * header.element_bytes], header.element_bytes, source * header.element_bytes);
  }
  return ordered;
}

std::string utf32_to_utf8(std::string_view bytes) {
  std::u32string code_points(bytes.size() / sizeof(char32_t), 0);
  std::memcpy(code_points.data(), bytes.data(), bytes.size());
  // `std::filesystem::path` has the standard library's only Unicode conversion that is not deprecated.
  return std::filesystem::path(code_points).string();
}

Tensor strings_from(std::string_view data, const NpyHeader& header) {
  std::vector<std::string> texts;
  for (; !data.empty(); data.remove_prefix(header.element_bytes)) {
    const std::string_view element = data.substr(0, header.element_bytes);
    std::string& text = texts.emplace_back(header.kind == 'U' ? utf32_to_utf8(element) : std::string(element));
    text.resize(text.find_last_not_of('\0') + 1);
  }
  return Tensor::strings(header.shape, texts);
}

Tensor parse_npy(std::string_view contents, DType expected) {
  const NpyHeader header = take_header(contents, expected);
  const auto count = static_cast<size_t>(element_count(header.shape));
  require_npy(count <= contents.size() / header.element_bytes, "it is cut short");
  std::string data(contents.substr(0, count * header.element_bytes));
  if (header.is_big_endian) swap_byte_order(data, header);
  if (header.is_fortran_order) data = from_fortran_order(data, header);
  if (header.dtype == DType::boolean) std::ranges::transform(data, data.begin(), [](char byte) { return byte != 0; });
  if (header.dtype == DType::string) return strings_from(data, header);
  return Tensor::borrow(header.dtype, header.shape, data.data()).clone();
}

std::string npy_preamble(std::string_view code, const Shape& shape) {
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code,
                                   fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  // The version and the length take four bytes, and the data starts on a multiple of 64.
  header.append(63 - (npy_magic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  return std::string(npy_magic) +
         std::string{1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)} + header;
}

void write_parts(const std::filesystem::path& path, std::string_view preamble, std::string_view data) {
  replace_file(path, {"an .npy file", npy_magic}, {std::as_bytes(std::span(preamble)), std::as_bytes(std::span(data))});
}

}  // namespace

Tensor read_npy(std::span<const std::byte> contents, DType expected) {
  try {
    return parse_npy({reinterpret_cast<const char*>(contents.data()), contents.size()}, expected);
  } catch (const std::runtime_error& error) {
    throw InputError(error.what());
  }
}

Tensor read_npy(const std::filesystem::path& path, DType expected) {
  const SharedBytes file = read_file(path);
  try {
    return read_npy(file.bytes, expected);
  } catch (const InputError& error) {
    fail<InputError>("cannot read {}: {}", quote(path.string()), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  if (!dtypes::tensors.contains(tensor.dtype()) || !tensor.device().is_host()) {
    fail<InputError>("cannot write {}: an .npy file holds one tensor of the host's", quote(path.string()));
  }
  if (tensor.dtype() == DType::string) {
    size_t width = 1;
    for (const std::string_view text : tensor.values<std::string_view>()) width = std::max(width, text.size());
    std::string data;
    for (const std::string_view text : tensor.values<std::string_view>())
      data.append(text).append(width - text.size(), 0);
    return write_parts(path, npy_preamble(fmt::format("S{}", width), tensor.shape()), data);
  }
  std::string code = fmt::format("V{}", size_of(tensor.dtype()));
  for (const auto& [dtype, known] : npy_codes) {
    if (dtype == tensor.dtype()) code = known;
  }
  write_parts(path, npy_preamble(code, tensor.shape()), {static_cast<const char*>(tensor.data()), tensor.bytes()});
}

}  // namespace treadle
