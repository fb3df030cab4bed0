// The executor's state during a run, as observers see it.
#pragma once

#include "runtime/executor.h"

namespace treadle {

class Probe final : public RunView {
 public:
  explicit Probe(const Executor& executor) : executor_(executor) {}
  // Every view that an executor hands out is a probe.
  static const Probe& of(const RunView& run) { return static_cast<const Probe&>(run); }

  std::vector<Scope> scopes() const override;
  void synchronize() const override { executor_.streams_.synchronize_all(); }
  Tensor read_input(size_t index) const override;
  Tensor read_output(size_t index) const override;

  const Plan& plan() const { return executor_.plan_; }
  const SessionMemory& memory() const { return executor_.memory_; }
  const Step& step() const { return plan().steps[executor_.position_]; }
  // That of the launch in hand.
  const ShapeTask& task() const { return plan().tasks[step().end_task - 1]; }
  // The step in hand, before it has run.
  StepEvent event() const;

  // Those around a graph that the step in hand is in, or has just left.
  std::vector<Scope> scopes_around(const Graph& graph) const;
  // As `read_input`, for any operand that is alive.
  Tensor read(Operand operand) const;
  // The first bytes of a buffer, as uint8 on the host.
  Tensor read_bytes(Index buffer, size_t bytes) const;
  // What the tiling of the launch in hand has set: its parameters, and the bytes of `{ws0}` and `{ws1}`.
  std::span<const std::byte> tiling_data() const;
  std::array<size_t, 2> workspace_bytes() const { return executor_.steps_[executor_.position_].workspace_bytes; }
  int threads() const { return executor_.steps_[executor_.position_].threads().count(); }

 private:
  const Executor& executor_;
};

}  // namespace treadle
