#include "observers.h"

#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "treadle/dump.h"
#include "treadle/error.h"

namespace treadle::python {

std::vector<std::unique_ptr<Observer>> observers_for(const CallOptions& options) {
  std::vector<std::unique_ptr<Observer>> observers;
  if (!options.trace.is_none()) {
    observers.push_back(make_trace([write = options.trace](std::string_view line) {
      const nb::gil_scoped_acquire acquired;
      write(to_str(line));
    }));
  }
  if (!options.dump.is_none()) {
    constexpr const char* usage = "dump must be a dict from patterns to functions of (name, array, iterations)";
    if (!PyDict_Check(options.dump.ptr())) throw InputError(usage);
    for (const auto [key, function] : nb::borrow<nb::dict>(options.dump)) {
      std::string pattern;
      if (!read_text(key, pattern) || PyCallable_Check(function.ptr()) == 0) throw InputError(usage);
      observers.push_back(make_dump({pattern}, [receive = nb::borrow(function)](const DumpedValue& value) {
        const nb::gil_scoped_acquire acquired;
        receive(value.name, to_array(value.tensor), nb::tuple(nb::cast(value.iterations())));
      }));
    }
  }
  if (options.check_nan) observers.push_back(make_nan_check());
  if (observers.size() < 2) return observers;
  std::vector<Observer*> members;
  for (const std::unique_ptr<Observer>& observer : observers) members.push_back(observer.get());
  observers.push_back(make_group(members));
  return observers;
}

}  // namespace treadle::python
