// `Batcher`: the queue, and the workers that serve it.
#include "treadle/batcher.h"

#include <algorithm>
#include <limits>
#include <list>

#include "api/batching/request.h"
#include "api/implementation.h"
#include "base/container.h"
#include "base/fail.h"
#include "base/platform/threading.h"

namespace treadle {
namespace {

constexpr int max_workers = 256;
// A second worker computes while the first waits at a join or for its next batch. More would make smaller batches, and
// leave each less memory.
constexpr int default_workers = 2;
// Of the memory limit, one part in this many is for the inputs of requests.
constexpr size_t queue_share = 4;
// Of a worker's memory, one part in this many is for the joined copy of its batch's inputs.
constexpr size_t join_share = 8;

using Request = BatchRequest::State;
// Requests move between lists by splicing, which cannot fail.
using Requests = std::list<std::shared_ptr<Request>>;

Extent grown(Extent batch, Extent request) {
  return {batch.rows + request.rows, std::max(batch.length, request.length)};
}

BatcherOptions resolved(BatcherOptions options) {
  if (options.workers < 0 || options.workers > max_workers)
    fail<InputError>("workers must be from 1 to {}, or 0 for the default, not {}", max_workers, options.workers);
  if (options.max_batch < 1) fail<InputError>("max_batch must be at least 1, not {}", options.max_batch);
  if (options.max_queue < 1) fail<InputError>("max_queue must be at least 1");
  const int cores = resolve_threads(0);
  if (options.workers == 0 && options.threads == 0) {
    // The pool divides the cores among the workers that are busy, so a lone request still gets them all.
    options.workers = std::min(cores, default_workers);
    options.threads = cores;
  }
  if (options.workers == 0) options.workers = std::max(cores / resolve_threads(options.threads), 1);
  if (options.threads == 0) options.threads = std::max(cores / options.workers, 1);
  return options;
}

}  // namespace

class Batcher::Implementation {
 public:
  Implementation(const Model& model, RowLayout layout, const BatcherOptions& options)
      : joiner(model, std::move(layout)), max_queue_(options.max_queue) {
    SessionOptions session{.threads = options.threads};
    if (options.memory_limit) {
      max_input_bytes_ = *options.memory_limit / queue_share;
      const size_t share = (*options.memory_limit - max_input_bytes_) / options.workers;
      max_joined_bytes_ = joiner.layout().refusal.empty() ? share / join_share : 0;
      session.memory_limit = share - max_joined_bytes_;
    }
    for (int worker = 0; worker < options.workers; ++worker) sessions_.emplace_back(model, session);
    const std::scoped_lock lock(mutex_);
    // If the system refuses a thread, those that exist take its share.
    for (Session& own : sessions_)
      live_workers_ += start_background_thread("treadle-batcher", [this, &own] { work(own); }) ? 1 : 0;
    if (live_workers_ == 0) fail<LimitError>("the system refuses to start a thread");
  }
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;
  ~Implementation() { close(); }

  BatchRequest submit(const Tensors& inputs, const RequestOptions& options) {
    if (options.timeout && !(*options.timeout >= 0))
      fail<InputError>("the timeout must be a number of seconds, not {}", *options.timeout);
    const auto request = std::make_shared<Request>();
    Requests entry = {request};
    request->options = options;
    for (const auto& [name, tensor] : inputs) {
      if (!tensor.device().is_host()) fail<InputError>("input {}:\n  a Batcher takes only host memory", quote(name));
      if (tensor) request->bytes += tensor.bytes() + text_bytes(tensor);
    }
    if (request->bytes > max_input_bytes_) {
      fail<LimitError>(ErrorCode::memory_limit,
                       "the inputs take {} bytes, above the {} that the memory_limit leaves for them; raise the limit",
                       request->bytes, max_input_bytes_);
    }
    for (const auto& [name, tensor] : inputs) request->inputs[name] = tensor.clone();
    request->extent = joiner.measure(request->inputs);
    if (!try_to_queue(entry)) {
      drop_ended();
      if (!try_to_queue(entry)) fail<LimitError>("the queue is full; try again later");
    }
    has_work_.notify_one();
    return BatchRequest(request);
  }

  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    has_work_.notify_all();
    has_stopped_.wait(lock, [&] { return live_workers_ == 0; });
  }

  size_t waiting() const { return *waiting_; }

  size_t memory_used() const {
    size_t bytes = input_bytes_;
    for (const Session& session : sessions_) bytes += session.memory_used();
    return bytes;
  }

  const Joiner joiner;

 private:
  bool try_to_queue(Requests& entry) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) fail<InputError>("the batcher is closed");
    if (queue_.size() >= max_queue_ || entry.front()->bytes > max_input_bytes_ - input_bytes_) return false;
    input_bytes_ += entry.front()->bytes;
    entry.front()->start_waiting(waiting_);
    queue_.splice(queue_.end(), entry);
    return true;
  }

  void release(Request& request) {
    request.inputs.clear();
    input_bytes_ -= std::exchange(request.bytes, 0);
  }

  // Takes the requests that were cancelled or are late out of the queue.
  void drop_ended() {
    const auto now = Request::Clock::now();
    Requests ended;
    {
      const std::scoped_lock lock(mutex_);
      for (auto next = queue_.begin(); next != queue_.end();) {
        const auto request = next++;
        if ((*request)->is_done() || (*request)->is_late(now)) ended.splice(ended.end(), queue_, request);
      }
    }
    for (const auto& request : ended) {
      release(*request);
      request->finish_if_late(now);
    }
  }

  // Waits for a request. Gives none once the batcher is closed and its queue is empty.
  Requests take_batch() {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [&] { return is_closed_ || !queue_.empty(); });
    Requests batch;
    if (queue_.empty()) return batch;
    batch.splice(batch.end(), queue_, queue_.begin());
    const Request& first = *batch.front();
    const int64_t max_rows = joiner.layout().rows.max;
    Extent extent = first.extent;
    for (auto next = queue_.begin(); next != queue_.end() && extent.rows > 0 && extent.rows < max_rows;) {
      const auto candidate = next++;
      const Request& other = **candidate;
      const Extent larger = grown(extent, other.extent);
      if (other.extent.rows == 0 || larger.rows > max_rows || !joiner.can_join(first.inputs, other.inputs)) continue;
      if (joiner.joined_bytes(first.inputs, larger) > max_joined_bytes_) continue;
      batch.splice(batch.end(), queue_, candidate);
      extent = larger;
    }
    for (const auto& request : batch) request->stop_waiting();
    return batch;
  }

  void work(Session& session) {
    while (true) {
      drop_ended();
      Requests batch = take_batch();
      if (batch.empty()) break;
      serve(session, batch);
    }
    // The batcher may be destroyed as soon as the lock is free.
    const std::scoped_lock lock(mutex_);
    --live_workers_;
    has_stopped_.notify_all();
  }

  // A batch that fails runs again in halves, until each error has found its own request.
  void serve(Session& session, Requests& batch) {
    const auto start = Request::Clock::now();
    batch.remove_if([&](const auto& request) {
      request->finish_if_late(start);
      const bool is_done = request->is_done();
      if (is_done) release(*request);
      return is_done;
    });
    if (batch.empty()) return;
    std::vector<Tensors> outputs;
    std::exception_ptr error;
    try {
      outputs = run_together(session, batch);
    } catch (...) {
      error = std::current_exception();
    }
    if (error && batch.size() > 1) {
      Requests later;
      later.splice(later.end(), batch, std::next(batch.begin(), std::ssize(batch) / 2), batch.end());
      serve(session, batch);
      return serve(session, later);
    }
    const double run_seconds = std::chrono::duration<double>(Request::Clock::now() - start).count();
    size_t position = 0;
    for (const auto& request : batch) {
      release(*request);
      request->finish(error ? Tensors() : std::move(outputs[position++]), error,
                      {request->seconds_until(start), run_seconds, batch.size()});
    }
  }

  std::vector<Tensors> run_together(Session& session, const Requests& batch) {
    const auto poll = [&] {
      drop_ended();
      const auto now = Request::Clock::now();
      for (const auto& request : batch) request->finish_if_late(now);
      if (std::ranges::all_of(batch, &Request::is_done)) fail<Cancelled>("nobody waits for the run");
    };
    // Only a run with a timeout polls between any two steps.
    const RunOptions options{.timeout = std::numeric_limits<double>::infinity(), .poll = poll};
    if (batch.size() == 1) return {session.run(batch.front()->inputs, options)};

    std::vector<BatchPart> parts;
    Extent extent;
    for (const auto& request : batch) {
      parts.push_back({&request->inputs, request->extent});
      extent = grown(extent, request->extent);
    }
    const Tensors joined = session.run(joiner.join(parts, extent), options);
    std::vector<Tensors> outputs;
    int64_t row = 0;
    for (const BatchPart& part : parts) {
      outputs.push_back(joiner.cut(joined, extent, row, part.extent));
      row += part.extent.rows;
    }
    return outputs;
  }

  size_t max_queue_;
  size_t max_input_bytes_ = std::numeric_limits<size_t>::max();
  size_t max_joined_bytes_ = std::numeric_limits<size_t>::max();
  std::vector<Session> sessions_;
  // Of the requests that wait or run. It grows only under the lock.
  std::atomic<size_t> input_bytes_ = 0;
  // A server reads this for each request that it refuses, so it is not counted from the queue.
  std::shared_ptr<std::atomic<size_t>> waiting_ = std::make_shared<std::atomic<size_t>>(0);

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_stopped_;
  Requests queue_;
  bool is_closed_ = false;
  int live_workers_ = 0;
};

Batcher::Batcher(const Model& model, const BatcherOptions& options) {
  if (!model.state().empty())
    fail<InputError>("the model has state, which one run hands to the next; run it on a Session");
  const BatcherOptions complete = resolved(options);
  implementation_ = std::make_unique<Implementation>(
      model, prove_rows_independent(model.implementation_->plan->model, model.padding_mask(), complete.max_batch),
      complete);
}

Batcher::Batcher(Batcher&& other) noexcept = default;
Batcher& Batcher::operator=(Batcher&& other) noexcept = default;
Batcher::~Batcher() = default;

BatchRequest Batcher::submit(const Tensors& inputs, const RequestOptions& options) {
  return implementation_->submit(inputs, options);
}

Tensors Batcher::run(const Tensors& inputs, std::optional<double> timeout) {
  return submit(inputs, {.timeout = timeout}).get();
}

void Batcher::close() { implementation_->close(); }
const std::string& Batcher::unbatched_reason() const { return implementation_->joiner.layout().refusal; }
bool Batcher::joins_lengths() const { return implementation_->joiner.layout().lengths.has_value(); }
size_t Batcher::waiting() const { return implementation_->waiting(); }
size_t Batcher::memory_used() const { return implementation_->memory_used(); }

}  // namespace treadle
