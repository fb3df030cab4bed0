// What stands behind a `Model`.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/file.h"
#include "plan/plan.h"
#include "treadle/session.h"

namespace treadle {

struct Model::Implementation {
  SharedBytes file;
  std::shared_ptr<const Plan> plan;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<std::string> warnings;

  // The sessions that `Model::run` lends out, while they are idle. They hold the plan, and not the model.
  std::mutex mutex;
  std::vector<Session> idle_sessions;
};

// The threads that a session gets when this many are asked for.
int resolve_threads(int threads);

}  // namespace treadle
