// Text between C++ and Python. Bytes that are not UTF-8 become lone surrogates and back, as in file names.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

namespace treadle::python {

namespace nb = nanobind;

nb::object to_str(std::string_view text);
// Takes `str` or `bytes`. Returns false for anything else.
bool read_text(nb::handle object, std::string& text) noexcept;

}  // namespace treadle::python

// Stands in for nanobind's own, which refuses such bytes.
template <>
struct nanobind::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return treadle::python::read_text(source, value);
  }
  static handle from_cpp(const std::string& text, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  }
};
