// The graph builder's bindings. A value is a capsule; `treadle.builder` sees to it that only live ones come back.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "attributes.h"
#include "bindings.h"
#include "calls.h"
#include "treadle/graph_builder.h"

namespace treadle::python {
namespace {

Value* to_value(nb::handle handle) {
  return handle.is_none() ? nullptr : static_cast<Value*>(nb::cast<nb::capsule>(handle).data());
}

Values to_values(nb::handle handles) {
  Values values;
  for (const nb::handle handle : handles) values.push_back(to_value(handle));
  return values;
}

nb::list to_handles(const Values& values) {
  nb::list handles;
  for (Value* value : values) handles.append(nb::capsule(value));
  return handles;
}

Builder::Body to_body(nb::handle function) {
  return [function](Builder& builder, const Values& parameters) {
    return to_values(function(nb::cast(&builder, nb::rv_policy::reference), to_handles(parameters)));
  };
}

nb::list add_node(Builder& builder, const std::string& op, const nb::list& inputs, const nb::dict& values,
                  size_t output_count) {
  Attributes attributes;
  for (const auto [key, value] : values) {
    attributes.set(to_attribute(nb::cast<std::string>(key), value, builder.graph().definition(op)));
  }
  return to_handles(builder.add_node(op, to_values(inputs), std::move(attributes), output_count).outputs());
}

nb::capsule add_input(GraphBuilder& builder, const std::string& name, nb::handle dtype,
                      const std::optional<nb::list>& sizes) {
  ValueInfo info{name, from_numpy_dtype(dtype)};
  if (sizes) {
    info.shape.emplace();
    for (const nb::handle size : *sizes) {
      info.shape->push_back(nb::isinstance<nb::str>(size) ? Dimension(nb::cast<std::string>(size))
                                                          : Dimension(nb::cast<int64_t>(size)));
    }
  }
  return {builder.input(std::move(info))};
}

}  // namespace

void bind_builder(nb::module_& module) {
  module.def("dtype_number", [](nb::handle dtype) { return static_cast<int>(from_numpy_dtype(dtype)); });

  nb::class_<Builder>(module, "Builder")
      .def("name_next_node",
           [](Builder& self, const std::string& name, const std::string& op) { self.origins = {{name, op}}; })
      .def("add_node", add_node)
      .def("constant",
           [](Builder& self, nb::handle array) { return nb::capsule(self.constant(copy_to_tensor(array))); })
      .def("add_if",
           [](Builder& self, nb::handle condition, nb::handle then_branch, nb::handle else_branch) {
             return to_handles(self.add_if(to_value(condition), to_body(then_branch), to_body(else_branch)));
           })
      .def("add_case",
           [](Builder& self, nb::handle index, const nb::list& branches) {
             std::vector<Builder::Body> bodies;
             for (const nb::handle branch : branches) bodies.push_back(to_body(branch));
             return to_handles(self.add_case(to_value(index), bodies));
           })
      .def("add_while", [](Builder& self, const nb::list& initial, nb::handle condition, nb::handle body) {
        return to_handles(self.add_while(to_values(initial), to_body(condition), to_body(body)));
      });

  nb::class_<GraphBuilder, Builder>(module, "GraphBuilder")
      .def(nb::init<const Registry&>())
      .def("input", add_input)
      .def("output",
           [](GraphBuilder& self, const std::string& name, nb::handle value) { self.output(name, to_value(value)); })
      // The GIL is kept, so that no other thread changes the graph meanwhile.
      .def("compile",
           [](const GraphBuilder& self, const CompileOptions& options) { return BoundModel(compile(self, options)); });
}

}  // namespace treadle::python
