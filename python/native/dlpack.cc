// Reads DLPack. `numpy.from_dlpack` would do, but it refuses bfloat16 and the 8-bit floats.
#include <nanobind/ndarray.h>

#include "arrays.h"
#include "bindings.h"
#include "treadle/error.h"

namespace treadle::python {
namespace {

std::string dlpack_type_name(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const std::string bits = std::to_string(type.bits);
  switch (static_cast<Code>(type.code)) {
    case Code::Int: return "int" + bits;
    case Code::UInt: return "uint" + bits;
    case Code::Float: return "float" + bits;
    case Code::Bfloat: return "bfloat" + bits;
    case Code::Complex: return "complex" + bits;
    case Code::Bool: return "bool";
    case Code::Float8_E4M3FN: return "float8_e4m3fn";
    case Code::Float8_E4M3FNUZ: return "float8_e4m3fnuz";
    case Code::Float8_E5M2: return "float8_e5m2";
    case Code::Float8_E5M2FNUZ: return "float8_e5m2fnuz";
    case Code::Float8_E8M0FNU: return "float8_e8m0fnu";
    default: return "number " + std::to_string(type.code);
  }
}

template <class Source>
nb::object view_dlpack(nb::handle object) {
  auto source = std::make_unique<Source>();
  if (!nb::try_cast(object, *source, /*convert=*/false)) {
    throw InputError(Source::ReadOnly ? "it gives no DLPack tensor in the host's memory; copy it to the CPU first"
                                      : "it gives no writable DLPack tensor in the host's memory");
  }
  const std::string name = dlpack_type_name(source->dtype());
  const DType dtype = dtype_named(name).value_or(DType::undefined);
  if (size_of(dtype) * 8 != source->dtype().bits || source->dtype().lanes != 1) {
    throw InputError("cannot read the DLPack type " + name);
  }
  Shape shape;
  Shape strides;
  for (size_t axis = 0; axis < source->ndim(); ++axis) {
    shape.push_back(static_cast<int64_t>(source->shape(axis)));
    strides.push_back(source->stride(axis) * static_cast<int64_t>(size_of(dtype)));
  }
  const void* data = source->data();
  nb::capsule owner(source.release(), [](void* held) noexcept { delete static_cast<Source*>(held); });
  return view_as_array(dtype, shape, strides, data, std::move(owner));
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("view_dlpack", view_dlpack<nb::ndarray<nb::ro, nb::device::cpu>>);
  module.def("view_writable_dlpack", view_dlpack<nb::ndarray<nb::device::cpu>>);
}

}  // namespace treadle::python
