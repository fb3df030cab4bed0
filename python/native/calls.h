// A run as Python calls it: a dict of arrays in, and a dict of arrays out.
#pragma once

#include <memory_resource>
#include <vector>

#include "text.h"
#include "treadle/session.h"

namespace treadle::python {

// A model with its names as interned Python strings, so that a call hashes and compares no text.
struct BoundModel {
  explicit BoundModel(Model compiled);

  Model model;
  std::vector<nb::object> input_keys;
  std::vector<nb::object> output_keys;
};

struct BoundSession {
  BoundModel bound;
  Session session;
};

// The arrays that a run reads or writes, held in case another thread takes them out of the caller's dict.
using HeldArrays = std::pmr::vector<nb::object>;

// One input as a tensor that borrows from `held`, and one output as the caller gets it.
Tensor read_input(nb::handle value, const ValueInfo& info, HeldArrays& held);
nb::object present_output(const Tensor& tensor, const ValueInfo& info);
// The tensors for a dict of inputs. They borrow from `held`.
Tensors read_inputs(const Model& model, nb::handle inputs, HeldArrays& held);
// The same for any mapping whose names are among `infos`.
Tensors read_tensors(const std::vector<ValueInfo>& infos, nb::handle arrays, HeldArrays& held);

// The keywords of `run`, each perhaps None.
struct CallOptions {
  nb::handle outputs;
  nb::handle out;
  nb::handle timeout;
  nb::handle trace;
  nb::handle dump;
  bool check_nan;
};

// Runs on `session` or, if that is null, on one borrowed from the model. The GIL is released meanwhile.
nb::object call(const BoundModel& bound, Session* session, nb::handle inputs, const CallOptions& options);

// On the main thread, takes the GIL and throws the `KeyboardInterrupt` of a pending Ctrl-C.
void check_signals();

// A `treadle.ValueInfo`.
nb::object describe(const ValueInfo& info);

// Adds `run` to a class; `run` takes its object, the inputs and the `CallOptions`.
template <class Class, class Run>
void define_run(nb::class_<Class>& binding, Run run) {
  binding.def(
      "run",
      [run](Class& self, nb::handle inputs, nb::handle outputs, nb::handle out, nb::handle timeout, nb::handle trace,
            nb::handle dump,
            bool check_nan) { return run(self, inputs, CallOptions{outputs, out, timeout, trace, dump, check_nan}); },
      nb::arg("inputs"), nb::kw_only(), nb::arg("outputs") = nb::none(), nb::arg("out") = nb::none(),
      nb::arg("timeout") = nb::none(), nb::arg("trace") = nb::none(), nb::arg("dump") = nb::none(),
      nb::arg("check_nan") = false,
      "Runs the model on a dict of arrays, and returns a dict of arrays that the caller owns. It releases the GIL.\n\n"
      "Args:\n"
      "    outputs: the names wanted; by default all. What only the others need is not computed.\n"
      "    out: maps names to contiguous arrays or DLPack tensors, of the right type and shape, to write into.\n"
      "    timeout: the seconds after which the run ends with `Cancelled`. Ctrl-C ends it with `KeyboardInterrupt`.\n"
      "    trace: is called with a line of text for each step.\n"
      "    dump: maps patterns for the names of values to functions of `(name, array, iterations)`.\n"
      "    check_nan: stops at the first node that makes a NaN or an infinity.");
}

}  // namespace treadle::python
