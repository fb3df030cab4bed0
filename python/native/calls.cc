#include "calls.h"
#include "released_lock.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <utility>

#include "arrays.h"
#include "dlpack.h"
#include "observers.h"
#include "treadle/error.h"

namespace treadle::python {
namespace {

std::vector<nb::object> interned_names(const std::vector<ValueInfo>& infos) {
  std::vector<nb::object> keys;
  for (const ValueInfo& info : infos) {
    PyObject* key = to_str(info.name).release().ptr();
    PyUnicode_InternInPlace(&key);
    keys.push_back(nb::steal(key));
  }
  return keys;
}

// What is rare is written in Python.
nb::object values_function(const char* name) { return nb::module_::import_("treadle.values").attr(name); }

const ValueInfo* find_value(const std::vector<ValueInfo>& infos, const std::string& name) {
  const auto found = std::ranges::find(infos, name, &ValueInfo::name);
  return found != infos.end() ? &*found : nullptr;
}

std::string read_name(nb::handle object) {
  std::string name;
  if (!read_text(object, name))
    throw InputError(std::string("a name must be a string, not ") + nb::repr(object).c_str());
  return name;
}

template <class... Arguments>
auto run_released(const BoundModel& bound, Session* session, Arguments&... arguments) {
  const ReleasedLock released;
  return session != nullptr ? session->run(arguments...) : bound.model.run(arguments...);
}

// Gives nothing, and does not run, if a key of `inputs` is no input's name.
nb::object call_by_position(const BoundModel& bound, Session* session, nb::handle inputs, RunOptions& options) {
  std::array<std::byte, 4096> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  const size_t input_count = bound.input_keys.size();
  std::pmr::vector<Tensor> tensors(input_count + bound.output_keys.size(), &memory);
  HeldArrays held(&memory);
  held.reserve(input_count);

  const std::vector<ValueInfo>& input_infos = bound.model.inputs();
  for (size_t index = 0; index < input_count; ++index) {
    PyObject* value = PyDict_GetItem(inputs.ptr(), bound.input_keys[index].ptr());
    if (value != nullptr) tensors[index] = read_input(value, input_infos[index], held);
    options.keep_on_device |= !tensors[index].device().is_host();
  }
  if (held.size() != PyDict_Size(inputs.ptr())) return {};

  const auto fed = std::span<const Tensor>(tensors).first(input_count);
  const auto results = std::span(tensors).subspan(input_count);
  run_released(bound, session, fed, results, options);

  const std::vector<ValueInfo>& output_infos = bound.model.outputs();
  nb::dict outputs;
  for (size_t index = 0; index < results.size(); ++index) {
    outputs[bound.output_keys[index]] = present_output(results[index], output_infos[index]);
  }
  return outputs;
}

nb::object call_by_name(const BoundModel& bound, Session* session, nb::handle inputs, const CallOptions& wanted,
                        RunOptions& options) {
  HeldArrays held;
  const Tensors fed = read_inputs(bound.model, inputs, held);
  options.keep_on_device = std::ranges::any_of(fed, [](const auto& input) { return !input.second.device().is_host(); });
  if (!wanted.outputs.is_none()) {
    if (nb::isinstance<nb::str>(wanted.outputs)) throw InputError("outputs must be a list of names, not one name");
    options.outputs.emplace();
    for (const nb::handle name : wanted.outputs) options.outputs->push_back(read_name(name));
  }
  if (!wanted.out.is_none() && !nb::hasattr(wanted.out, "keys"))
    throw InputError("out must be a dict from names to arrays");
  const nb::dict targets = wanted.out.is_none() ? nb::dict() : nb::cast<nb::dict>(nb::builtins()["dict"](wanted.out));
  for (const auto [key, array] : targets) {
    held.push_back(nb::borrow(array));
    Tensor& target = options.out[read_name(key)] = borrow_writable_array(array);
    if (!target) target = borrow_device_target(array, read_name(key));
    if (!target) {
      held.back() = values_function("prepare_target")(array, key);
      target = borrow_writable_array(held.back());
    }
    if (!target) {
      throw InputError(std::string("out[") + nb::repr(key).c_str() +
                       "] must be a writable, contiguous and aligned array of numbers");
    }
  }

  const Tensors results = run_released(bound, session, fed, options);

  nb::dict outputs;
  for (size_t index = 0; index < bound.output_keys.size(); ++index) {
    const nb::object& key = bound.output_keys[index];
    const ValueInfo& info = bound.model.outputs()[index];
    if (targets.contains(key)) {
      outputs[key] = targets[key];
    } else if (const auto result = results.find(info.name); result != results.end()) {
      outputs[key] = present_output(result->second, info);
    }
  }
  return outputs;
}

}  // namespace

BoundModel::BoundModel(Model compiled)
    : model(std::move(compiled)),
      input_keys(interned_names(model.inputs())),
      output_keys(interned_names(model.outputs())) {}

Tensor read_input(nb::handle value, const ValueInfo& info, HeldArrays& held) {
  held.push_back(nb::borrow(value));
  Tensor tensor = borrow_array(value);
  if (tensor.dtype() == info.dtype && info.kind == ValueKind::tensor) return tensor;
  if (Tensor on_device = borrow_device_input(value, info.name)) return on_device;
  held.back() = values_function("prepare_input")(value, describe(info));
  tensor = borrow_array(held.back());
  return tensor ? tensor : copy_to_tensor(held.back());
}

nb::object present_output(const Tensor& tensor, const ValueInfo& info) {
  if (!tensor.device().is_host()) return to_dlpack(tensor);
  if (info.kind == ValueKind::tensor) return to_array(tensor);
  if (info.kind == ValueKind::map_sequence) return to_dicts(tensor);
  return values_function("present_container")(to_array(tensor), describe(info));
}

Tensors read_inputs(const Model& model, nb::handle inputs, HeldArrays& held) {
  return read_tensors(model.inputs(), inputs, held);
}

Tensors read_tensors(const std::vector<ValueInfo>& infos, nb::handle arrays, HeldArrays& held) {
  // Reading a value may run Python code, and with it a thread that changes the caller's dict.
  const auto copy = PyDict_Check(arrays.ptr()) ? nb::steal<nb::dict>(PyDict_Copy(arrays.ptr()))
                                               : nb::cast<nb::dict>(values_function("as_inputs")(arrays));
  Tensors fed;
  for (const auto [key, value] : copy) {
    const std::string name = read_name(key);
    const ValueInfo* info = find_value(infos, name);
    // The run itself says best what is wrong with a name, whatever tensor comes with it.
    fed[name] = info != nullptr ? read_input(value, *info, held) : Tensor::scalar(false);
  }
  return fed;
}

nb::object call(const BoundModel& bound, Session* session, nb::handle inputs, const CallOptions& options) {
  if (!PyDict_Check(inputs.ptr())) return call(bound, session, values_function("as_inputs")(inputs), options);

  RunOptions run_options;
  run_options.poll = check_signals;
  if (!options.timeout.is_none()) run_options.timeout = static_cast<double>(nb::float_(options.timeout));
  const std::vector<std::unique_ptr<Observer>> observers = observers_for(options);
  if (!observers.empty()) run_options.observer = observers.back().get();

  if (options.outputs.is_none() && options.out.is_none()) {
    nb::object outputs = call_by_position(bound, session, inputs, run_options);
    if (outputs.is_valid()) return outputs;
  }
  return call_by_name(bound, session, inputs, options, run_options);
}

void check_signals() {
  // Python handles signals only on the main thread, and another must not wait for the GIL in vain.
  if (syscall(SYS_gettid) != getpid()) return;
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

nb::object describe(const ValueInfo& info) {
  constexpr std::array kind_names = {"tensor", "sequence", "optional", "optional_sequence", "map", "map_sequence"};
  nb::object shape = nb::none();
  if (info.shape) {
    nb::list dimensions;
    for (const Dimension& dimension : *info.shape) {
      if (dimension.size >= 0) {
        dimensions.append(dimension.size);
      } else {
        dimensions.append(dimension.name.empty() ? nb::object(nb::none()) : to_str(dimension.name));
      }
    }
    shape = nb::tuple(dimensions);
  }
  const nb::object dtype = info.dtype == DType::undefined ? nb::object(nb::none()) : to_numpy_dtype(info.dtype);
  return values_function("ValueInfo")(info.name, dtype, shape, kind_names.at(static_cast<size_t>(info.kind)),
                                      info.has_default);
}

}  // namespace treadle::python
