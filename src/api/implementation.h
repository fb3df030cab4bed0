// What stands behind a `Model`.
#pragma once

#include <memory>
#include <vector>

#include "api/idle_sessions.h"
#include "api/plan_with_streams.h"
#include "model_file/model_bytes.h"
#include "plan/plan.h"
#include "treadle/session.h"

namespace treadle {

struct Model::Implementation {
  std::shared_ptr<ModelBytes> file;
  std::shared_ptr<const Plan> plan;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> state;
  std::vector<std::string> warnings;
  std::vector<std::string> passes;
  std::vector<DeclinedRewrite> declined;

  PlanWithStreams plan_with_streams;
  // They hold the plan, and not the model.
  IdleSessions idle_sessions;

  const std::shared_ptr<const Plan>& plan_for(int threads) {
    return threads >= min_threads_for_streams ? plan_with_streams.get(plan) : plan;
  }
};

// A second plan of the model, in which no kernel writes over its inputs.
std::shared_ptr<const Plan> plan_for_dumps(const Model::Implementation& model);

// A plan of the model after `edit` has changed its graph. It shares the weights.
std::shared_ptr<const Plan> edited_plan(const Model::Implementation& model, void (*edit)(ModelGraph&));

// The threads that a session gets when this many are asked for.
int resolve_threads(int threads);

}  // namespace treadle
