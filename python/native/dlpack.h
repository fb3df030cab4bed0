// Tensors in a device's memory, which come and go by DLPack.
#pragma once

#include "text.h"
#include "treadle/tensor.h"

namespace treadle::python {

// The memory of a DLPack tensor on a device, which it keeps alive; for any other object, no tensor. Throws `InputError`
// unless it is contiguous and, for a target, writable.
Tensor borrow_device_input(nb::handle object, const std::string& name);
Tensor borrow_device_target(nb::handle object, const std::string& name);

// An object with `__dlpack__` and `__dlpack_device__` that shares the data.
nb::object to_dlpack(const Tensor& tensor);

}  // namespace treadle::python
