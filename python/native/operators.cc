#include "operators.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "attributes.h"
#include "shared_object.h"
#include "treadle/error.h"
#include "treadle/extend/descriptor.h"
#include "treadle/extend/graph.h"
#include "treadle/extend/kernel.h"

namespace treadle::python {
namespace {

// Calls a method. Treadle's own errors come back as C++ ones, to which the node's name is added; others pass unchanged.
template <class... Arguments>
nb::object call_reporting(const nb::object& custom, const char* method, const Arguments&... arguments) {
  try {
    return custom.attr(method)(arguments...);
  } catch (const nb::python_error& error) {
    const nb::module_ errors = nb::module_::import_("treadle.errors");
    if (error.matches(errors.attr("ModelError"))) throw ModelError(nb::str(error.value()).c_str());
    if (error.matches(errors.attr("KernelError"))) throw KernelError(nb::str(error.value()).c_str());
    throw;
  }
}

// A copy, since the function may change it or keep it beyond the run.
nb::object copy_to_array(const TensorView& view) { return view ? to_array(view.borrow()) : nb::none(); }

nb::tuple to_tuple(const Shape& shape) { return nb::tuple(nb::cast(Integers(shape.begin(), shape.end()))); }

std::optional<Shape> to_shape(nb::handle sizes) {
  if (sizes.is_none()) return std::nullopt;
  const auto integers = nb::cast<Integers>(sizes);
  return Shape(integers.begin(), integers.end());
}

// `member` names the shape or range function of `custom`.
DescriptorFunction descriptor_function(const SharedObject& custom, const char* member, const std::vector<Slot>& slots) {
  if (custom->attr(member).is_none()) return {};
  return [custom, member, slots](NodeDescriptor& node) {
    const nb::gil_scoped_acquire acquired;
    nb::list inputs;
    nb::dict data;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const TensorDescriptor& input = node.inputs[index];
      if (input.dtype == DType::undefined) {
        inputs.append(nb::none());
        continue;
      }
      inputs.append(nb::make_tuple(to_numpy_dtype(input.dtype), to_tuple(*input.shape), to_tuple(*input.min_shape),
                                   to_tuple(*input.max_shape)));
      if (slots[std::min(index, slots.size() - 1)].is_value_dependent)
        data[nb::int_(index)] = copy_to_array(node.data(index));
    }
    nb::list dtypes;
    for (const TensorDescriptor& output : node.outputs) dtypes.append(to_numpy_dtype(output.dtype));
    const nb::object outputs =
        call_reporting(*custom, "describe", custom->attr(member), to_dict(node.attributes), inputs, dtypes, data);
    node.outputs.resize(nb::len(outputs));
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const nb::object sizes = outputs[index];
      node.outputs[index] = {node.outputs[index].dtype, to_shape(sizes[0]), to_shape(sizes[1]), to_shape(sizes[2])};
    }
  };
}

void store_result(Launch& launch, size_t index, const Tensor& result, bool reports_shape) {
  const TensorView output = reports_shape ? launch.resize_output(index, result.shape()) : launch.output(index);
  if (!std::ranges::equal(output.shape, result.shape())) {
    throw KernelError("its function gave output " + std::to_string(index) + " the shape " + to_string(result.shape()) +
                      ", but its shape function says " + to_string(output.shape));
  }
  if (result.dtype() == DType::string) {
    std::ranges::transform(result.values<std::string_view>(), output.as<std::string_view>(),
                           [&](std::string_view text) { return launch.keep_string(text); });
  } else if (result.bytes() > 0) {
    std::memcpy(output.data, result.data(), result.bytes());
  }
}

void compute(const nb::object& custom, Launch& launch) {
  const nb::gil_scoped_acquire acquired;
  nb::list inputs;
  for (size_t index = 0; index < launch.input_count(); ++index) inputs.append(copy_to_array(launch.input(index)));
  nb::list dtypes;
  for (size_t index = 0; index < launch.output_count(); ++index)
    dtypes.append(to_numpy_dtype(launch.output(index).dtype));
  const nb::object results = call_reporting(custom, "compute", to_dict(launch.attributes()), inputs, dtypes);
  const bool reports_shapes = launch.node().definition().shape_class == ShapeClass::bounded;
  for (size_t index = 0; index < launch.output_count(); ++index) {
    const nb::object array = results[index];
    const Tensor borrowed = borrow_array(array);
    store_result(launch, index, borrowed ? borrowed : copy_to_tensor(array), reports_shapes);
  }
}

}  // namespace

OpDefinition define_operator(nb::handle custom) {
  OpDefinition definition{.name = nb::cast<std::string>(custom.attr("name")), .has_open_attributes = true};
  for (const auto& [name, arity, is_read] :
       nb::cast<std::vector<std::tuple<std::string, int, bool>>>(custom.attr("slots"))) {
    definition.inputs.push_back(
        {.name = name, .arity = static_cast<Slot::Arity>(arity), .is_value_dependent = is_read});
  }
  for (const nb::handle dtype : custom.attr("output_dtypes")) {
    const std::string name = "output " + std::to_string(definition.outputs.size());
    definition.outputs.push_back(required(name, dtype.is_none() ? dtypes::tensors : from_numpy_dtype(dtype)));
  }
  definition.output_dtype = [](Inference& op, size_t output) {
    op.require(op.has_input(0), "has no first input to give output {} its element type; set `output_dtypes`", output);
    return op.input(0).dtype;
  };
  const SharedObject shared = share(custom);
  definition.infer = bridge(descriptor_function(shared, "shapes", definition.inputs),
                            descriptor_function(shared, "ranges", definition.inputs));
  definition.reference = [shared](Launch& launch) { compute(*shared, launch); };
  if (custom.attr("shapes").is_none()) definition.shape_class = ShapeClass::bounded;
  definition.has_effects = !nb::cast<bool>(custom.attr("pure"));
  return definition;
}

}  // namespace treadle::python
