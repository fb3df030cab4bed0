#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "treadle/error.h"

namespace treadle::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>, "shapes are handed to NumPy as they are");

struct NativeType {
  DType dtype;
  int number;
};

// The most used come first. NumPy has two numbers for each 64-bit integer type.
constexpr auto native_types = std::to_array<NativeType>({
    {DType::float32, NPY_FLOAT},      {DType::int64, NPY_LONG},       {DType::int32, NPY_INT},
    {DType::boolean, NPY_BOOL},       {DType::float16, NPY_HALF},     {DType::float64, NPY_DOUBLE},
    {DType::uint8, NPY_UBYTE},        {DType::int8, NPY_BYTE},        {DType::uint16, NPY_USHORT},
    {DType::int16, NPY_SHORT},        {DType::uint32, NPY_UINT},      {DType::uint64, NPY_ULONG},
    {DType::int64, NPY_LONGLONG},     {DType::uint64, NPY_ULONGLONG}, {DType::complex64, NPY_CFLOAT},
    {DType::complex128, NPY_CDOUBLE}, {DType::string, NPY_OBJECT},    {DType::string, NPY_UNICODE},
    {DType::string, NPY_STRING},      {DType::string, NPY_VSTRING},
});

// Copying this much costs less than making an object that owns the tensor.
constexpr size_t most_bytes_copied = 1024;

nb::object checked(void* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(result));
}

PyArrayObject* as_numpy(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

Shape shape_of(PyArrayObject* array) { return {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)}; }

// `undefined` if there is none.
DType find_dtype(const PyArray_Descr* description) {
  for (const NativeType& type : native_types) {
    if (type.number == description->type_num) return type.dtype;
  }
  const nb::handle type(reinterpret_cast<PyObject*>(description->typeobj));
  if (!type.attr("__module__").equal(nb::str("ml_dtypes"))) return DType::undefined;
  return dtype_named(nb::str(type.attr("__name__")).c_str()).value_or(DType::undefined);
}

// With no data, NumPy allocates it.
nb::object new_array(DType dtype, const Shape& shape, const int64_t* strides, const void* data) {
  auto* description = reinterpret_cast<PyArray_Descr*>(to_numpy_dtype(dtype).release().ptr());
  return checked(PyArray_NewFromDescr(&PyArray_Type, description, static_cast<int>(shape.size()), shape.data(), strides,
                                      const_cast<void*>(data), data != nullptr ? NPY_ARRAY_WRITEABLE : 0, nullptr));
}

Tensor copy_strings(nb::handle array, bool takes_any = false) {
  const nb::object objects = checked(PyArray_FROM_OTF(array.ptr(), NPY_OBJECT, NPY_ARRAY_CARRAY_RO));
  std::vector<std::string> texts(PyArray_SIZE(as_numpy(objects)));
  const auto* items = static_cast<PyObject* const*>(PyArray_DATA(as_numpy(objects)));
  for (size_t index = 0; index < texts.size(); ++index) {
    const nb::handle item = items[index] != nullptr ? items[index] : Py_None;
    if (!read_text(item, texts[index]) && !(takes_any && read_text(nb::str(item), texts[index]))) {
      throw InputError("an array of objects must hold strings, but element " + std::to_string(index) + " is not one");
    }
  }
  return Tensor::strings(shape_of(as_numpy(objects)), texts);
}

nb::object strings_to_array(const Tensor& tensor) {
  nb::object array = new_array(DType::string, tensor.shape(), nullptr, nullptr);
  auto* item = static_cast<PyObject**>(PyArray_DATA(as_numpy(array)));
  for (const std::string_view text : tensor.values<std::string_view>()) *item++ = to_str(text).release().ptr();
  return array;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object to_numpy_dtype(DType dtype) {
  for (const NativeType& type : native_types) {
    if (type.dtype == dtype) return checked(PyArray_DescrFromType(type.number));
  }
  const nb::object scalar_type = nb::getattr(nb::module_::import_("ml_dtypes"), to_str(name_of(dtype)));
  return checked(PyArray_DescrFromTypeObject(scalar_type.ptr()));
}

DType from_numpy_dtype(nb::handle dtype) {
  PyArray_Descr* description = nullptr;
  PyArray_DescrConverter(dtype.ptr(), &description);
  const nb::object owner = checked(description);
  const DType found = find_dtype(description);
  if (found == DType::undefined) throw InputError(std::string("no tensor can hold ") + nb::str(owner).c_str());
  return found;
}

Tensor borrow_array(nb::handle object) {
  if (!PyArray_Check(object.ptr()) || !PyArray_ISCARRAY_RO(as_numpy(object))) return {};
  const DType dtype = find_dtype(PyArray_DESCR(as_numpy(object)));
  if (dtype == DType::undefined || dtype == DType::string) return {};
  return Tensor::borrow(dtype, shape_of(as_numpy(object)), PyArray_DATA(as_numpy(object)));
}

Tensor borrow_writable_array(nb::handle object) {
  return PyArray_Check(object.ptr()) && PyArray_ISWRITEABLE(as_numpy(object)) ? borrow_array(object) : Tensor();
}

Tensor copy_to_tensor(nb::handle object) {
  if (PyList_Check(object.ptr())) {
    std::vector<Tensor> items;
    for (const nb::handle item : nb::borrow<nb::list>(object)) items.push_back(copy_to_tensor(item));
    return Tensor::container(items);
  }
  const nb::object source = checked(PyArray_FROM_O(object.ptr()));
  const DType dtype = from_numpy_dtype(reinterpret_cast<PyObject*>(PyArray_DESCR(as_numpy(source))));
  if (dtype == DType::string) return copy_strings(source);
  Tensor tensor = Tensor::uninitialized(dtype, shape_of(as_numpy(source)));
  const nb::object target = new_array(dtype, tensor.shape(), nullptr, tensor.data());
  if (PyArray_CopyInto(as_numpy(target), as_numpy(source)) < 0) throw nb::python_error();
  return tensor;
}

Tensor copy_as_strings(nb::handle object) {
  const bool is_text = PyArray_Check(object.ptr()) && find_dtype(PyArray_DESCR(as_numpy(object))) == DType::string;
  if (is_text) return copy_strings(object, /*takes_any=*/true);
  if (!PyList_Check(object.ptr())) return {};
  const nb::object array = checked(PyArray_FROM_OTF(object.ptr(), NPY_OBJECT, NPY_ARRAY_CARRAY_RO));
  // NumPy makes an array of lists out of rows that differ in length.
  const std::span items(static_cast<PyObject* const*>(PyArray_DATA(as_numpy(array))), PyArray_SIZE(as_numpy(array)));
  const bool is_ragged = std::ranges::any_of(items, [](PyObject* item) { return PyList_Check(item); });
  return is_ragged ? Tensor() : copy_strings(array, /*takes_any=*/true);
}

nb::object to_dicts(const Tensor& maps) {
  const std::vector<Tensor> items = maps.items();
  const auto as_list = [](const Tensor& tensor) { return checked(PyArray_ToList(as_numpy(to_array(tensor)))); };
  const Tensor& values = items.at(1);
  std::vector<nb::object> keys;
  // A copy of a dict that has the keys already is neither hashed nor grown.
  nb::dict blank;
  for (const nb::handle key : as_list(items[0])) blank[keys.emplace_back(nb::borrow(key))] = nb::none();
  const auto* floats = values.dtype() == DType::float32 ? static_cast<const float*>(values.data()) : nullptr;
  const nb::object others = floats == nullptr ? as_list(values.reshaped({values.size()})) : nb::object();
  nb::list dicts;
  for (int64_t row = 0, next = 0; row < values.shape()[0]; ++row) {
    const nb::object dict = checked(PyDict_Copy(blank.ptr()));
    for (const nb::object& key : keys) {
      const nb::object value = floats != nullptr ? checked(PyFloat_FromDouble(floats[next])) : nb::object(others[next]);
      if (PyDict_SetItem(dict.ptr(), key.ptr(), value.ptr()) < 0) throw nb::python_error();
      ++next;
    }
    dicts.append(dict);
  }
  return dicts;
}

nb::object to_array(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return strings_to_array(tensor);
  if (tensor.dtype() == DType::container) {
    nb::list items;
    for (const Tensor& item : tensor.items()) items.append(to_array(item));
    return items;
  }
  const size_t bytes = tensor.bytes();
  if (bytes <= most_bytes_copied || tensor.owner() == nullptr) {
    nb::object array = new_array(tensor.dtype(), tensor.shape(), nullptr, nullptr);
    if (bytes > 0) std::memcpy(PyArray_DATA(as_numpy(array)), tensor.data(), bytes);
    return array;
  }
  using Owner = std::shared_ptr<const void>;
  nb::capsule owner(new Owner(tensor.owner()), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return view_as_array(tensor.dtype(), tensor.shape(), {}, tensor.data(), std::move(owner));
}

nb::object view_as_array(DType dtype, const Shape& shape, const Shape& strides, const void* data, nb::object owner) {
  nb::object array = new_array(dtype, shape, strides.empty() ? nullptr : strides.data(), data);
  if (data != nullptr && PyArray_SetBaseObject(as_numpy(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace treadle::python
