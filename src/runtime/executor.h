// Runs a plan. It holds all that changes: shapes, memory, launch parameters, and the choices of control flow.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/math/random_generator.h"
#include "runtime/device_tensors.h"
#include "runtime/memory.h"
#include "runtime/needed_work.h"
#include "runtime/output_pool.h"
#include "runtime/state.h"
#include "runtime/string_pool.h"
#include "treadle/error.h"
#include "treadle/observer.h"
#include "treadle/queue.h"
#include "treadle/run_options.h"

namespace treadle {

class Executor {
 public:
  Executor(std::shared_ptr<const Plan> plan, int threads, std::optional<size_t> memory_limit);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  void trim();
  void cancel();
  // Holds the session for the call, as a run does.
  void with_state(const std::function<void(SessionState&)>& use);

  // As `run` and then `finish`, with these sequences as the state. See `SessionState::advance`. No other call may use
  // the session meanwhile.
  void run_on(std::span<Sequence* const> sequences, int64_t count, std::span<const Tensor> inputs,
              std::span<Tensor> outputs, const std::function<void()>& finish);

  const Plan& plan() const { return plan_; }
  const SessionMemory& memory() const { return memory_; }
  // The queues are in the order of `Plan::queues`.
  const std::vector<std::shared_ptr<Queue>>& queues() const { return queues_; }

 private:
  enum class Activity : uint8_t { idle, running, cancelled };
  friend class Probe;
  class Turn;
  class StepTiling;

  struct ShapeState {
    Shape shape;
    size_t bytes = 0;
    bool is_set = false;
  };

  struct TaskState {
    bool is_dirty = true;
    // A run-time shape rule keeps its operands' types here, inputs first, and the watched values that it last saw.
    std::vector<Type> types;
    std::vector<std::byte> watched;
    // A kernel that reports shapes starts from the bounds, and then gives the actual shapes.
    std::vector<Shape> bounds;
    std::vector<Shape> reported;
  };

  struct ConstructState {
    int64_t choice = 0;
    int64_t iteration = 0;
    int64_t trip_count = 0;
  };

  // A step's state in this session. For a launch it is also the `Launch` that the kernel gets.
  class StepState final : public Launch, public GeneratorKeeper, public PageSource {
   public:
    StepState(Executor& executor, const Step& step, int threads);

    const Kernel* kernel = nullptr;
    Step::Kind kind;
    bool is_dirty = true;
    // The step must be prepared before each execution, because it waits for a stream or watches values.
    bool is_always_dirty = false;
    // The fast path: the step only calls its kernel.
    bool is_plain_launch = false;
    bool is_empty = false;
    // This run has no need of it. It still waits for streams and records its event, which later steps rely on.
    bool is_skipped = false;
    // It is false while a worker runs the step, since only the caller's thread may call `RunOptions::poll`.
    bool may_poll = true;
    // The fork that starts at this step.
    Index fork = none;
    // The chain that does.
    Index chain = none;
    // How long most threads would wait for this launch, if it ran by itself.
    int32_t idle_nanoseconds = 0;
    std::vector<std::max_align_t> parameters;
    // The sizes that the kernel's tiling last asked for.
    size_t parameter_bytes = 0;
    std::array<size_t, 2> workspace_bytes = {};

    void set_workspace_stride(size_t bytes) { workspace_stride_ = bytes; }
    const Node& node() const override { return *step_->node; }
    std::optional<std::span<std::byte>> scratch() const override;
    TensorView input(size_t index) const override;
    TensorView output(size_t index) const override;
    TensorView resize_output(size_t index, std::span<const int64_t> shape) override;
    std::string_view keep_string(std::string_view text) override { return executor_->strings_.keep(text); }
    Stream* stream() const override { return executor_->streams_[step_->task.stream]; }
    Queue& queue(size_t index) const override { return *executor_->queues_[step_->queues.at(index)]; }
    std::optional<std::mt19937>& generator() override { return executor_->state_.generator(node()); }
    void check_cancelled() const override { executor_->check_interruption(may_poll); }
    const PagedRow* paged_rows(size_t input) const override;
    bool is_traced() const override { return executor_->options_->observer != nullptr; }
    void trace(std::string_view line) const override {
      if (is_traced()) executor_->options_->observer->traced(node(), line);
    }

   private:
    Executor* executor_;
    const Step* step_;
  };

  // executor.cc
  template <bool IsObserved>
  void run_steps();
  void run_observed();
  // Calls `notify(event)` with dense operands.
  template <class Notify>
  void show(StepEvent event, const Notify& notify) const;
  void choose_work(std::span<const Tensor> outputs);
  void drop_kept_results();
  void launch(Index position);
  void check_interruption(bool may_poll = true);
  void end_run(std::span<Tensor> outputs) noexcept;
  void forget_shapes();
  [[noreturn]] void rethrow_explained() const;
  [[noreturn]] void fail_in_step(const Error& error, Index position) const;

  // forks.cc
  // Returns false, with only the shape work done, if the steps are better run in their order.
  bool run_fork(const Fork& fork);
  void run_streams(const Fork& fork);
  int32_t estimate_idle_time(Index position) const;

  // bands.cc
  // Returns false, with only the shape work done, if the steps are better run in their order.
  bool run_bands(const BandChain& chain);

  // boundary.cc
  void take_inputs(std::span<const Tensor> inputs);
  void take_input(size_t index, const Tensor& tensor);
  void take_cache_switch(std::span<const Tensor> inputs);
  void bind_input_symbols();
  void offer_outputs(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  Tensor new_host_output(DType dtype, const Shape& shape);
  void hand_over_outputs(std::span<Tensor> outputs);
  void commit_state();
  void drop_unwanted(std::span<Tensor> outputs) const;

  // shape_work.cc
  void prepare(Index position);
  bool has_watched_change(Index task);
  void run_task(Index task);
  void apply_run_time_rule(Index task);
  void fill_elements(Operand output);
  void tile(Index position);
  void require_check(const Check& check) const;
  void evaluate_all(std::span<const Expression* const> program);
  void evaluate_shape(const Type& type, const Node* owner, Shape& shape) const;
  // Gives an operand its shape. Where `owner` made the value, also binds its symbols and holds the shape to its type.
  void set_shape(Operand operand, std::span<const int64_t> shape, const Node* owner = nullptr);
  void wake_readers(Index slot);
  TensorView view_of(Operand operand) const;

  // control_kernels.cc
  Index run_control(Index position);
  int64_t choose_branch(const Step& step) const;
  bool is_true(Operand condition) const;
  void enter_loop(const Step& step);
  void continue_loop(const Step& step);
  void append_rows(const Step& step);
  void finish_stacks(const Step& step);
  void hand_over(const Move& move, const Node* owner);
  void queue_copy(const Step& step);

  std::shared_ptr<const Plan> owner_;
  const Plan& plan_;
  SessionStreams streams_;
  SessionMemory memory_;
  SessionState state_;
  DeviceTensors device_tensors_;
  OutputPool output_pool_;
  NeededWork needed_{plan_};
  // Whether the results of constant work stay for the next run.
  bool keeps_results_;
  std::vector<std::shared_ptr<Queue>> queues_;

  // The value of each shape expression, indexed by its id.
  std::vector<int64_t> values_;
  std::vector<ShapeState> shapes_;
  std::vector<TaskState> tasks_;
  std::vector<ConstructState> constructs_;
  std::vector<StepState> steps_;
  StringPool strings_{plan_, memory_};
  bool is_laid_out_ = false;
  // The shape of each output that a kernel writes straight into. Of outputs that share a buffer, the first counts.
  std::vector<std::optional<Shape>> direct_outputs_;

  std::atomic<Activity> activity_{Activity::idle};
  const RunOptions* options_ = nullptr;
  // These times are in seconds of the monotonic clock.
  double deadline_ = 0;
  double next_poll_ = 0;
  // The node whose shape work or check is running. It need not be the step's own node.
  const Node* busy_node_ = nullptr;
  Index position_ = none;
};

}  // namespace treadle
