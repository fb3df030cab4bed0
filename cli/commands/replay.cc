// `treadle replay`: runs a failed kernel again from its exception dump.
#include "treadle/replay.h"

#include <fmt/core.h>

#include "commands/open_model.h"
#include "commands/summary.h"
#include "treadle/error.h"

namespace treadle::cli {

void replay_command(const Arguments& arguments) {
  const Replay result = replay(arguments.exception_dump,
                               {arguments.engine, arguments.threads, arguments.timeout, open_registry(arguments)});
  if (!arguments.json) {
    fmt::print("{} failed on {}:\n  {}\n", result.place, printable(result.recorded_engine),
               printable(result.recorded_error));
    if (result.error.empty()) fmt::print("it now succeeds on {}\n", printable(result.engine));
  }
  Summaries outputs(arguments.output, !arguments.json);
  for (size_t index = 0; index < result.outputs.size(); ++index)
    outputs.add(fmt::format("output{}", index), result.outputs[index]);
  if (arguments.json) {
    print_json({{"place", result.place},
                {"recorded_engine", result.recorded_engine},
                {"recorded_error", result.recorded_error},
                {"engine", result.engine},
                {"error", result.error},
                {"outputs", outputs.json()}});
  }
  if (result.error.empty()) return;
  throw KernelError(
      result.error == result.recorded_error
          ? fmt::format("it fails again on {}, in the same way", printable(result.engine))
          : fmt::format("it fails again on {}:\n  {}", printable(result.engine), printable(result.error)));
}

}  // namespace treadle::cli
