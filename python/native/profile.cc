// The bindings of profiling.
#include "treadle/profile.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "calls.h"
#include "released_lock.h"

namespace treadle::python {
namespace {

nb::list entry_tuples(const std::vector<ProfileEntry>& entries) {
  nb::list list;
  for (const ProfileEntry& entry : entries) {
    list.append(nb::make_tuple(entry.op, entry.engine, entry.names, entry.operands, entry.calls, entry.seconds,
                               entry.share, entry.flops, entry.bytes));
  }
  return list;
}

}  // namespace

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("nodes", [](const Profile& self) { return entry_tuples(self.nodes); })
      .def("operators", [](const Profile& self) { return entry_tuples(self.operators); })
      .def_ro("runs", &Profile::runs)
      .def_ro("seconds", &Profile::seconds)
      .def("save_timeline", [](const Profile& self, const std::string& path) { self.save_timeline(path); });
  module.def("profile",
             [](BoundSession& session, nb::handle inputs, std::optional<size_t> runs, std::optional<double> timeout) {
               HeldArrays held;
               const Tensors fed = read_inputs(session.bound.model, inputs, held);
               const ReleasedLock released;
               return profile(session.session, fed, {runs, timeout});
             });
}

}  // namespace treadle::python
