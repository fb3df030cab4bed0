// Where each buffer lay during a run, and for which steps.
#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"
#include "treadle/session.h"

namespace treadle {

struct MemoryBox {
  Index first = 0;
  Index last = 0;
  // In bytes, with the bands stacked on each other.
  size_t bottom = 0;
  size_t bytes = 0;
  // Of the node that writes it first.
  std::string op = {};
  std::string description = {};
};

// An arena, or the blocks beside it.
struct MemoryBand {
  std::string name;
  size_t top = 0;
};

struct MemoryLayout {
  std::vector<MemoryBox> boxes;
  std::vector<MemoryBand> bands;
  // By step.
  std::vector<bool> has_run;
  Index steps = 0;
};

// Runs once, and leaves the session's state as it was.
MemoryLayout observe_layout(Session& session, const Tensors& inputs, RunOptions options);

}  // namespace treadle
