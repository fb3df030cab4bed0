// The bindings of the compatibility layer, for `treadle.ort`.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <memory_resource>

#include "arrays.h"
#include "bindings.h"
#include "calls.h"
#include "compat/failure.h"
#include "compat/inference_session.h"
#include "compat/substitution.h"
#include "compat/user_cache.h"
#include "released_lock.h"
#include "shared_object.h"

namespace treadle::python {
namespace {

struct BoundSource {
  std::shared_ptr<const ort::Source> source;
};

void translate_failure(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ort::Failure& failure) {
    const auto known = [](const std::string& name) { return name.empty() ? nb::object(nb::none()) : to_str(name); };
    const nb::object kind =
        nb::module_::import_("treadle.ort.errors").attr("BY_STATUS")[nb::int_(static_cast<int>(failure.status()))];
    const int code = static_cast<int>(failure.code());
    PyErr_SetObject(kind.ptr(),
                    kind(to_str(failure.what()), known(failure.node()), known(failure.input()), code).ptr());
  }
}

// `model` is a path as `str`, or the contents as `bytes`.
std::shared_ptr<const ort::Source> open_source(nb::handle model) {
  if (nb::isinstance<nb::bytes>(model)) {
    const auto bytes = nb::borrow<nb::bytes>(model);
    return std::make_shared<ort::Source>(std::span(static_cast<const std::byte*>(bytes.data()), bytes.size()),
                                         share(model));
  }
  const auto path = nb::cast<std::string>(model);
  const ReleasedLock released;
  return std::make_shared<ort::Source>(path);
}

nb::list declared_values(const std::vector<DeclaredValue>& values) {
  nb::list list;
  for (const DeclaredValue& value : values)
    list.append(nb::make_tuple(describe(value.info), static_cast<int>(value.key_dtype)));
  return list;
}

nb::dict model_metadata(const ort::InferenceSession& session) {
  const OnnxDeclarations& declared = session.declarations();
  nb::dict fields;
  fields["producer_name"] = declared.producer_name;
  fields["domain"] = declared.domain;
  if (declared.model_version) fields["version"] = *declared.model_version;
  fields["description"] = declared.doc_string;
  fields["graph_name"] = declared.graph_name;
  fields["graph_description"] = declared.graph_doc_string;
  fields["custom_metadata_map"] = session.metadata();
  return fields;
}

// `storage` holds a name that is not plain UTF-8.
std::string_view name_text(nb::handle name, std::string& storage) {
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(name.ptr(), &size)) return {text, static_cast<size_t>(size)};
  PyErr_Clear();
  if (!read_text(name, storage))
    throw InputError(std::string("a name must be a string, not ") + nb::repr(name).c_str());
  return storage;
}

Tensor read_feed(nb::handle value, const ValueInfo& info, HeldArrays& held) {
  if (info.kind == ValueKind::tensor) {
    Tensor tensor = info.dtype == DType::string ? copy_as_strings(value) : borrow_array(value);
    if (tensor && tensor.dtype() == info.dtype) return tensor;
  }
  return read_input(nb::module_::import_("treadle.ort.feeds").attr("convert")(value, describe(info)), info, held);
}

// A copy of the feed holds its arrays, in case another thread takes them out of the caller's.
nb::dict copy_of_feed(nb::handle feed) {
  if (PyDict_Check(feed.ptr())) return nb::steal<nb::dict>(PyDict_Copy(feed.ptr()));
  return nb::cast<nb::dict>(nb::module_::import_("treadle.values").attr("as_inputs")(feed));
}

void require_inputs(const ort::InferenceSession& session, const nb::dict& feed) {
  nb::list missing;
  for (const DeclaredValue& input : session.inputs()) {
    const bool is_optional = input.info.kind == ValueKind::optional || input.info.kind == ValueKind::optional_sequence;
    if (!is_optional && !feed.contains(to_str(input.info.name))) missing.append(to_str(input.info.name));
  }
  if (missing.size() == 0) return;
  throw nb::value_error(
      nb::str("the inputs {} are missing from the feed, which has {}").format(missing, feed.keys()).c_str());
}

// `names` lists the outputs wanted, and only those are computed. `targets` maps some of them to arrays to write into.
nb::list run_feed(const ort::InferenceSession& session, nb::handle names, nb::handle given,
                  const ort::Termination* termination, nb::handle targets) try {
  std::array<std::byte, 4096> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  const std::vector<DeclaredValue>& declared = session.declarations().inputs;
  std::pmr::vector<Tensor> tensors(declared.size() + session.outputs().size(), &memory);
  const std::span inputs = std::span(tensors).first(declared.size());
  const std::span outputs = std::span(tensors).subspan(declared.size());
  HeldArrays held(&memory);
  std::string storage;
  RunOptions options;
  options.poll = check_signals;

  const nb::dict feed = copy_of_feed(given);
  if (feed.size() < session.inputs().size()) require_inputs(session, feed);
  for (const auto [name, value] : feed) {
    if (value.is_none()) continue;
    const size_t position = session.input_position(name_text(name, storage));
    inputs[position] = read_feed(value, declared[position].info, held);
    options.keep_on_device |= !inputs[position].device().is_host();
  }
  std::pmr::vector<size_t> wanted(&memory);
  if (!names.is_none()) {
    for (const nb::handle name : names) wanted.push_back(session.output_position(name_text(name, storage)));
  }
  if (wanted.empty()) {
    for (size_t position = 0; position < outputs.size(); ++position) wanted.push_back(position);
  } else {
    options.output_positions = wanted;
  }
  std::pmr::vector<nb::object> bound(outputs.size(), &memory);
  if (!targets.is_none()) {
    for (const auto [name, array] : nb::cast<nb::dict>(targets)) {
      const size_t position = session.output_position(name_text(name, storage));
      bound[position] = nb::borrow(array);
      outputs[position] = borrow_writable_array(array);
      if (outputs[position]) continue;
      throw InputError(std::string("output ") + nb::repr(name).c_str() +
                       " must be bound to a writable, contiguous and aligned array of numbers");
    }
  }

  try {
    const ReleasedLock released;
    session.run(inputs, outputs, termination, std::move(options));
  } catch (const ort::Failure& failure) {
    if (failure.code() != ErrorCode::missing_input) throw;
    require_inputs(session, feed);
    // It was fed as None, which ONNX Runtime leaves to the node that reads it.
    throw ort::Failure(ort::Status::fail, failure);
  }

  nb::list results;
  for (const size_t position : wanted) {
    results.append(bound[position].is_valid() ? bound[position]
                                              : present_output(outputs[position], session.outputs()[position].info));
  }
  return results;
} catch (const InputError& error) {
  throw ort::Failure(ort::Status::invalid_argument, error);
} catch (const nb::python_error& error) {
  // What is rare in a feed is read in Python.
  if (!error.matches(nb::module_::import_("treadle.errors").attr("InputError"))) throw;
  const nb::handle raised = error.value();
  const std::string input = raised.attr("input").is_none() ? "" : nb::cast<std::string>(raised.attr("input"));
  const auto code = static_cast<ErrorCode>(nb::cast<int>(nb::int_(raised.attr("code"))));
  throw ort::Failure(ort::Status::invalid_argument,
                     InputError(code, nb::cast<std::string>(nb::str(raised)), "", input));
}

void bind_inference_session(nb::module_& module) {
  using Sizes = std::map<std::string, int64_t>;
  using Native = ort::InferenceSession;
  nb::class_<BoundSource>(module, "OrtSource").def("__init__", [](BoundSource* self, nb::handle model) {
    new (self) BoundSource{open_source(model)};
  });
  nb::class_<Native>(module, "OrtSession")
      .def("__init__",
           [](Native* self, const BoundSource& bound, int64_t threads, const Sizes& by_name, const Sizes& by_denotation,
              const std::vector<std::string>& engines, const Registry& registry, std::optional<uint64_t> seed) {
             const ort::Settings settings{
                 threads, by_name, by_denotation, {.engines = engines, .seed = seed, .registry = registry}};
             const ReleasedLock released;
             new (self) Native(bound.source, settings);
           })
      .def("inputs", [](const Native& self) { return declared_values(self.inputs()); })
      .def("outputs", [](const Native& self) { return declared_values(self.outputs()); })
      .def("overridable_initializers",
           [](const Native& self) { return declared_values(self.overridable_initializers()); })
      .def("metadata", model_metadata)
      .def("warnings", [](const Native& self) { return self.warnings(); })
      .def("run", run_feed, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace

void bind_ort(nb::module_& module) {
  nb::register_exception_translator(translate_failure);
  nb::class_<ort::Termination>(module, "Termination")
      .def(nb::init<>())
      .def_prop_rw("is_set", &ort::Termination::is_set, &ort::Termination::set);
  bind_inference_session(module);
  module.attr("ort_version") = to_str(ort::followed_version);
  module.def("ort_build_info", ort::build_info);
  module.def("check_ort_configuration",
             [](const std::string& key, const std::string& value) { ort::check_configuration(key, value); });
  module.def("substitutes_folder", [] { return ort::substitutes_folder().string(); });
  module.def("ort_library_folder", [] { return ort::library_folder().string(); });
  module.def("substitution_environment", ort::substitution_environment);
  module.def("user_cache", [] {
    const CacheOptions cache = ort::user_cache();
    return nb::make_tuple(cache.folder.string(), cache.max_bytes);
  });
}

}  // namespace treadle::python
