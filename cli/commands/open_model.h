// The registry, the model and the session that the command line asks for.
#pragma once

#include "commands/commands.h"
#include "treadle/session.h"

namespace treadle::cli {

Registry open_registry(const Arguments& arguments);
CompileOptions compile_options(const Arguments& arguments);
// By its name or its first bytes.
bool is_compiled(const std::filesystem::path& path);
// Compiles or loads, and prints the warnings.
Model open_model(const Arguments& arguments);
Session open_session(const Model& model, const Arguments& arguments);

}  // namespace treadle::cli
