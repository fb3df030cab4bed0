// `treadle compile`: writes a model file.
#include <fmt/core.h>

#include "commands/open_model.h"
#include "commands/terminal.h"

namespace treadle::cli {

void compile_command(const Arguments& arguments) {
  if (!is_compiled(arguments.output)) {
    throw UsageError(fmt::format("the name of a model file ends in .trdl, unlike {:?}", arguments.output));
  }
  const Stopwatch stopwatch;
  const Model model = open_model(arguments);
  model.save(arguments.output);
  const double seconds = stopwatch.seconds();
  if (arguments.json) {
    print_json({{"path", arguments.output},
                {"bytes", model.bytes().size()},
                {"seconds", seconds},
                {"warnings", model.warnings()}});
  } else {
    fmt::print("wrote {} ({}) in {}\n", printable(arguments.output), format_bytes(model.bytes().size()),
               format_seconds(seconds));
  }
}

}  // namespace treadle::cli
