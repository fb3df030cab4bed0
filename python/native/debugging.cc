// The bindings of replay, verify and the pictures.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "calls.h"
#include "released_lock.h"
#include "treadle/pictures.h"
#include "treadle/replay.h"
#include "treadle/verify.h"

namespace treadle::python {
namespace {

template <class Work>
auto without_gil(const Work& work) {
  const ReleasedLock released;
  return work();
}

nb::tuple replay_dump(const std::string& dump, const std::string& engine, int threads, std::optional<double> timeout,
                      const Registry& registry) {
  const Replay result = without_gil([&] { return replay(dump, {engine, threads, timeout, registry}); });
  nb::list outputs;
  for (const Tensor& output : result.outputs) outputs.append(to_array(output));
  return nb::make_tuple(result.place, result.recorded_error, result.recorded_engine, result.error, result.engine,
                        outputs);
}

// `recompile`, unless it is None, takes whether the reference is wanted, and the passes to switch off.
nb::tuple verify_model(const BoundModel& bound, nb::handle recompile, nb::handle inputs,
                       std::optional<double> tolerance, int threads, std::optional<double> timeout) {
  HeldArrays held;
  const Tensors fed = read_inputs(bound.model, inputs, held);
  const VerifyOptions options{tolerance, threads, timeout};
  const ModelSource source = [&](const CompileOptions& variant) {
    if (variant.optimize && variant.disabled_passes.empty()) return bound.model;
    const nb::gil_scoped_acquire acquired;
    return nb::cast<const BoundModel&>(recompile(!variant.optimize, variant.disabled_passes)).model;
  };
  const Verification result = without_gil(
      [&] { return recompile.is_none() ? verify(bound.model, fed, options) : verify(source, {}, fed, options); });
  return nb::make_tuple(result.matches, result.tolerance, result.largest_error, result.kernels_checked, result.value,
                        result.node, result.pass, result.op, result.engine, result.explanation);
}

}  // namespace

void bind_debugging(nb::module_& module) {
  module.def("replay", replay_dump);
  module.def("verify", verify_model, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg().none());
  module.def("draw_graph", [](const BoundModel& bound, const std::string& path) {
    without_gil([&] { draw_graph(bound.model, path); });
  });
  module.def("draw_memory_plan", [](BoundSession& session, nb::handle inputs, const std::string& path) {
    HeldArrays held;
    const Tensors fed = read_inputs(session.bound.model, inputs, held);
    without_gil([&] { draw_memory_plan(session.session, fed, path, {.poll = check_signals}); });
  });
}

}  // namespace treadle::python
