#include "text.h"

namespace treadle::python {

nb::object to_str(std::string_view text) { return nb::cast(std::string(text)); }

bool read_text(nb::handle object, std::string& text) noexcept {
  const nb::object encoded = PyUnicode_Check(object.ptr())
                                 ? nb::steal(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogateescape"))
                                 : nb::borrow(object);
  if (!encoded.is_valid() || !PyBytes_Check(encoded.ptr())) {
    PyErr_Clear();
    return false;
  }
  text.assign(PyBytes_AsString(encoded.ptr()), static_cast<size_t>(PyBytes_Size(encoded.ptr())));
  return true;
}

}  // namespace treadle::python
