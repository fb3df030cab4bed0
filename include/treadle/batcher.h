// Running one model for many callers at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "treadle/model.h"
#include "treadle/run_options.h"

namespace treadle {

struct BatcherOptions {
  // The sessions that run at once, and the threads of each. Where one of the two is 0, together they fill the cores
  // that the process may use. Where both are, two workers share the cores, and one that runs alone has them all.
  int workers = 0;
  int threads = 0;
  // Requests are joined up to this many rows. A single request may have more.
  int64_t max_batch = 32;
  // The most requests that wait for a worker.
  size_t max_queue = 1024;
  // A quarter of these bytes is for the inputs of unfinished requests, and the workers share the rest equally.
  std::optional<size_t> memory_limit = {};
};

// How a request was served.
struct RequestReport {
  double queue_seconds = 0;
  double run_seconds = 0;
  // The requests of the run that answered it, itself included; 0 if it ended before a run did.
  size_t batch_requests = 0;
};

// A handle on a request to a `Batcher`. Copies share the request, and any thread may use them.
class BatchRequest {
 public:
  struct State;
  explicit BatchRequest(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // Waits until the request is done. Returns its outputs, or throws its error.
  Tensors get() const;
  // Also waits.
  RequestReport report() const;
  // Ends the request with `Cancelled`, unless it is done.
  void cancel() const;

 private:
  std::shared_ptr<State> state_;
};

struct RequestOptions {
  // Seconds, the wait included, after which the request ends with `Cancelled`.
  std::optional<double> timeout = {};
  // Called once, on the thread that ends the request. It must not throw, and must not wait for the batcher.
  std::function<void(const BatchRequest&)> on_done = {};
};

// A pool of sessions behind a queue. A free worker takes the oldest request and those waiting that can join it, and
// never waits for more. Requests are joined only where the graph proves that rows are independent, so each gets the
// bits that it would get alone, and one that fails harms no other. Any thread may call any method.
class Batcher {
 public:
  // Not for a model with state.
  explicit Batcher(const Model& model, const BatcherOptions& options = {});
  Batcher(Batcher&& other) noexcept;
  Batcher& operator=(Batcher&& other) noexcept;
  // Closes.
  ~Batcher();

  // Copies the inputs and returns at once. Throws `LimitError` if the queue is full, and `InputError` once closed.
  BatchRequest submit(const Tensors& inputs, const RequestOptions& options = {});
  Tensors run(const Tensors& inputs, std::optional<double> timeout = {});
  // Takes no more requests, and waits for those that it has.
  void close();

  // Why requests run singly; empty if they can be joined.
  const std::string& unbatched_reason() const;
  // Whether requests of different lengths are joined, which needs a model that skips padding.
  bool joins_lengths() const;
  // The requests that wait for a worker now.
  size_t waiting() const;
  // The bytes held now by the sessions and for inputs.
  size_t memory_used() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace treadle
