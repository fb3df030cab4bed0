// The inputs of a run, read from files or made up.
#pragma once

#include "commands/commands.h"
#include "treadle/model.h"

namespace treadle::cli {

// In a made-up input, floats are seeded noise in [-1, 1) and integers are 1, which is valid as a token, an index or a
// mask. A free dimension has the size that `--dim` or an input file gives its name, or else the least size above 0 in
// its range. Unless the report is JSON, prints which inputs were made up.
Tensors gather_inputs(const Model& model, const Arguments& arguments);

}  // namespace treadle::cli
