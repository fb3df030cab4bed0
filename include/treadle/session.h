// Running a model.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "treadle/model.h"
#include "treadle/queue.h"
#include "treadle/run_options.h"

namespace treadle {

struct SessionOptions {
  // 0 stands for as many as the process may use.
  int threads = 0;
  // A run that would take `memory_used` past this many bytes ends with `LimitError` first.
  std::optional<size_t> memory_limit = {};
};

// How a session's memory is spent, in bytes.
struct MemoryReport {
  size_t arena = 0;
  size_t workspace = 0;
  // The largest total of the arena's values that were alive at once in the last run: what no layout could go below.
  size_t live_peak = 0;
};

// One arena, for one call at a time: a second call is an `InputError`. It works as before after any failed run.
class Session {
 public:
  explicit Session(const Model& model, const SessionOptions& options = {});
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  // Returns tensors that the caller owns.
  Tensors run(const Tensors& inputs, const RunOptions& options = {});
  // The same by position in `Model::inputs` and `Model::outputs`, with no look-up. An empty input is one left out. An
  // empty output is allocated; any other is written into.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options = {});

  // The bytes held now for arena and workspace.
  size_t memory_used() const;
  // Not while a run is in progress.
  MemoryReport memory_report() const;
  // Gives the memory back to the system.
  void trim();
  // From any thread: ends the run in progress, if there is one, with `Cancelled`.
  void cancel();
  // The queue of this name that the model's Enqueue or Dequeue nodes use.
  std::shared_ptr<Queue> queue(std::string_view name) const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace treadle
