// `treadle compile`: writes a model file.
#include <fmt/core.h>

#include "commands/open_model.h"
#include "commands/terminal.h"

namespace treadle::cli {

void compile_command(const Arguments& arguments) {
  std::error_code ignored;
  if (arguments.output.ends_with(".onnx") || std::filesystem::equivalent(arguments.model, arguments.output, ignored)) {
    throw UsageError(
        fmt::format("{:?} is a name for the source; call the model file something.trdl", arguments.output));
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
