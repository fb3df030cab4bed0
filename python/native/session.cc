// The bindings of sessions and their queues.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "calls.h"
#include "released_lock.h"

namespace treadle::python {
namespace {

struct BoundQueue {
  std::shared_ptr<Queue> queue;
};

bool push_item(const BoundQueue& self, const nb::list& arrays) {
  std::vector<Tensor> item;
  for (const nb::handle array : arrays) {
    const Tensor borrowed = borrow_array(array);
    item.push_back(borrowed ? borrowed : copy_to_tensor(array));
  }
  const ReleasedLock released;
  return self.queue->push(item, check_signals);
}

nb::object pop_item(const BoundQueue& self) {
  const std::optional<std::vector<Tensor>> item = [&] {
    const ReleasedLock released;
    return self.queue->pop(check_signals);
  }();
  if (!item) return nb::none();
  nb::list arrays;
  for (const Tensor& tensor : *item) arrays.append(to_array(tensor));
  return nb::tuple(arrays);
}

nb::dict get_state(const BoundSession& self) {
  const Tensors tensors = self.session.get_state();
  nb::dict state;
  for (const ValueInfo& info : self.bound.model.state()) state[to_str(info.name)] = to_array(tensors.at(info.name));
  return state;
}

void set_state(BoundSession& self, nb::handle state) {
  HeldArrays held;
  self.session.set_state(read_tensors(self.bound.model.state(), state, held));
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<BoundQueue>(module, "Queue")
      .def("push", push_item)
      .def("pop", pop_item)
      .def("close", [](const BoundQueue& self) { self.queue->close(); })
      .def("reset", [](const BoundQueue& self) { self.queue->reset(); })
      .def("depth", [](const BoundQueue& self) { return self.queue->depth(); })
      .def("size", [](const BoundQueue& self) { return self.queue->size(); });

  nb::class_<BoundSession> session(module, "Session");
  session
      .def("__init__",
           [](BoundSession* self, const BoundModel& bound, int threads, std::optional<size_t> memory_limit,
              const std::string& exception_dump, std::optional<size_t> exception_dump_limit) {
             SessionOptions options{threads, memory_limit, exception_dump};
             if (exception_dump_limit) options.exception_dump_limit = *exception_dump_limit;
             new (self) BoundSession{bound, Session(bound.model, options)};
           })
      .def_prop_ro(
          "memory_used", [](const BoundSession& self) { return self.session.memory_used(); },
          "The bytes held now for arena, workspace and state.")
      .def(
          "memory_report",
          [](const BoundSession& self) {
            const MemoryReport report = self.session.memory_report();
            nb::dict parts;
            parts["arena"] = report.arena;
            parts["workspace"] = report.workspace;
            parts["live_peak"] = report.live_peak;
            parts["state"] = report.state;
            parts["outputs"] = report.outputs;
            parts["strings"] = report.strings;
            return parts;
          },
          "A dict of bytes: `arena`, `workspace` and `state`; and for the last run its `outputs`, the peak of its "
          "`strings`, and `live_peak`, the most of the arena's values alive at once.")
      .def(
          "trim", [](BoundSession& self) { self.session.trim(); },
          "Gives the session's memory back to the system, all but the state's.")
      .def(
          "cancel", [](BoundSession& self) { self.session.cancel(); },
          "From any thread: ends the run in progress, if there is one, with `Cancelled`.")
      .def(
          "reset", [](BoundSession& self) { self.session.reset(); },
          "Makes the state zeros or empty again, as in a new session.")
      .def("get_state", get_state, "A copy of the state, with the names of `Model.state`.")
      .def("set_state", set_state, nb::arg("state"),
           "Replaces the state by copies of these arrays. What they leave out starts afresh.")
      .def(
          "rewind", [](BoundSession& self, int64_t count) { self.session.rewind(count); }, nb::arg("count"),
          "Drops the last `count` positions of each key-value cache. State that a run overwrites cannot be rewound.")
      .def("_reorder", [](BoundSession& self, const std::vector<int64_t>& rows) { self.session.reorder(rows); })
      .def("_queue",
           [](const BoundSession& self, const std::string& name) { return BoundQueue{self.session.queue(name)}; });
  define_run(session, [](BoundSession& self, nb::handle inputs, const CallOptions& options) {
    return call(self.bound, &self.session, inputs, options);
  });
}

}  // namespace treadle::python
