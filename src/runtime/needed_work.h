// The part of a plan that a run must do: what leads to the outputs that its caller wants, to the state or to an effect,
// short of the constant work whose results the session still has.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace treadle {

class NeededWork {
 public:
  // At first, all is needed.
  explicit NeededWork(const Plan& plan);

  // An output is wanted if it is among `positions`, or if the caller has given a tensor for it.
  void want_outputs(std::optional<std::span<const size_t>> positions, std::span<const Tensor> given);
  // `task` is one of `Plan::kept_tasks`.
  void set_kept(Index task, bool is_kept);
  // Brings the answers below up to date, with no allocation. Returns false if they already were.
  bool update();

  bool has_output(size_t index) const { return is_wanted_[index]; }
  bool has_task(Index task) const { return tasks_[task]; }
  bool has_step(Index position) const { return steps_[position]; }
  bool has_buffer(Index buffer) const { return buffers_[buffer]; }

 private:
  void use(Index buffer);
  void read(Operand operand);
  bool is_needed(const Construct& construct) const;
  bool decide_task(Index index, bool is_in_needed_construct);
  bool decide_step(const Step& step, bool is_in_needed_construct);

  const Plan& plan_;
  bool is_stale_ = false;
  bool wants_all_ = true;
  std::vector<bool> is_wanted_;
  std::vector<bool> is_asked_;
  std::vector<bool> is_kept_;
  // These say what is needed. Values are indexed by their shape slots.
  std::vector<bool> values_;
  std::vector<bool> buffers_;
  std::vector<bool> tasks_;
  std::vector<bool> steps_;
};

}  // namespace treadle
