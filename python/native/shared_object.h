// A Python object that C++ may hold, copy and drop without the GIL.
#pragma once

#include <memory>

#include "text.h"

namespace treadle::python {

using SharedObject = std::shared_ptr<const nb::object>;

inline SharedObject share(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](const nb::object* held) {
            const nb::gil_scoped_acquire acquired;
            delete held;
          }};
}

}  // namespace treadle::python
