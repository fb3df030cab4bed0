#include "treadle/testing/fake_device.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "fake_memory.h"
#include "race_finder.h"
#include "treadle/error.h"

namespace treadle::testing {
namespace {

struct FakeEvent : Event {
  RaceFinder::Clock clock;
  // The stream's failure, if any, which passes to the streams that wait.
  std::shared_future<std::exception_ptr> reached;
};

}  // namespace

struct FakeDevice::State {
  struct Fault {
    Action action;
    size_t skipped;
    bool is_late;
  };

  // Logs an action, and gives the fault that it meets.
  std::optional<Fault> note(LogEntry entry) {
    const bool is_hit = fault && fault->action == entry.action && fault->skipped-- == 0;
    log.push_back(std::move(entry));
    return is_hit ? std::exchange(fault, std::nullopt) : std::nullopt;
  }

  const FakeDeviceOptions options;
  std::mutex mutex = {};
  FakeMemory memory = {};
  RaceFinder races = {};
  std::vector<LogEntry> log = {};
  std::optional<Fault> fault = {};
  int streams_made = 0;
};

// A stream. After a failure it skips its work until the next `synchronize`.
class FakeDevice::Worker : public Stream {
 public:
  Worker(FakeDevice& device, int number)
      : device_(device),
        state_(*device.state_),
        number_(number),
        random_(state_.options.seed * 1000 + number),
        thread_([this] { serve(); }) {}

  ~Worker() override {
    push({});
    thread_.join();
    const std::scoped_lock lock(state_.mutex);
    state_.races.close(number_);
  }

  void queue(LogEntry entry, const std::vector<Use>& uses, std::function<void()> work) {
    const std::string node = entry.node;
    const bool is_launch = entry.action == Action::launch;
    entry.stream = number_;
    const std::scoped_lock lock(state_.mutex);
    if (const std::optional<State::Fault> fault = state_.note(std::move(entry))) {
      work = [is_launch] {
        throw KernelError(std::string("an injected fault in a ") + (is_launch ? "launch" : "copy"));
      };
      if (!fault->is_late) work();
    }
    state_.races.add(number_, is_launch ? "the launch of \"" + node + "\"" : "a copy", uses);
    push([this, node, work = std::move(work)] {
      if (failure_) return;
      std::this_thread::sleep_for(std::chrono::microseconds(random_() % (state_.options.longest_delay.count() + 1)));
      try {
        work();
      } catch (const Error& error) {
        failure_ = std::make_exception_ptr(KernelError(error.what(), node));
      } catch (...) {
        failure_ = std::current_exception();
      }
    });
  }

  void copy(CopyKind kind, void* target, const void* source, size_t bytes) override {
    const bool reads = kind != CopyKind::to_device;
    const bool writes = kind != CopyKind::to_host;
    if (device_.owns(source) != reads || device_.owns(target) != writes)
      throw KernelError("a copy's ends are not where its kind says");
    std::vector<Use> uses{{source, bytes, false}, {target, bytes, true}};
    const Action action = !reads ? Action::copy_to_device : !writes ? Action::copy_to_host : Action::copy_on_device;
    queue({.action = action, .bytes = bytes}, uses, [=, this] {
      std::memmove(writes ? device_.reach(target, bytes) : target, reads ? device_.reach(source, bytes) : source,
                   bytes);
    });
  }

  void record(Event& event) override {
    auto& fake = static_cast<FakeEvent&>(event);
    fake.reached = mark(/*forgets=*/false);
    const std::scoped_lock lock(state_.mutex);
    fake.clock = state_.races.clock_of(number_);
  }

  void wait(Event& event) override {
    const auto& fake = static_cast<FakeEvent&>(event);
    const std::scoped_lock lock(state_.mutex);
    if (state_.note({Action::wait, number_}) || !fake.reached.valid()) return;
    state_.races.wait(number_, fake.clock);
    push([this, reached = fake.reached] {
      if (const std::exception_ptr& failure = reached.get(); !failure_) failure_ = failure;
    });
  }

  void synchronize() override {
    const std::exception_ptr failure = mark(/*forgets=*/true).get();
    const std::scoped_lock lock(state_.mutex);
    state_.races.synchronize(number_);
    if (failure) std::rethrow_exception(failure);
  }

 private:
  // Becomes ready, with any failure, once the work queued so far is done.
  std::shared_future<std::exception_ptr> mark(bool forgets) {
    const auto promise = std::make_shared<std::promise<std::exception_ptr>>();
    std::shared_future<std::exception_ptr> future = promise->get_future();
    push([this, promise, forgets] { promise->set_value(forgets ? std::exchange(failure_, nullptr) : failure_); });
    return future;
  }

  // An empty task ends the thread.
  void push(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    arrival_.notify_one();
  }

  std::function<void()> pop() {
    std::unique_lock lock(mutex_);
    arrival_.wait(lock, [&] { return !tasks_.empty(); });
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void serve() {
    while (const std::function<void()> task = pop()) task();
  }

  FakeDevice& device_;
  State& state_;
  const int number_;
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::deque<std::function<void()>> tasks_;
  // Only the stream's thread uses these two.
  std::mt19937_64 random_;
  std::exception_ptr failure_;
  std::thread thread_;
};

FakeDevice::FakeDevice(const FakeDeviceOptions& options) : state_(new State{options}) {}
FakeDevice::~FakeDevice() = default;

int FakeDevice::stream_count() const { return state_->options.streams; }
std::unique_ptr<Event> FakeDevice::create_event() { return std::make_unique<FakeEvent>(); }

std::unique_ptr<Stream> FakeDevice::create_stream() {
  const std::scoped_lock lock(state_->mutex);
  return std::make_unique<Worker>(*this, state_->streams_made++);
}

void* FakeDevice::allocate(size_t bytes) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->note({.action = Action::allocation, .bytes = bytes}))
    throw LimitError("an injected fault in an allocation");
  return state_->memory.allocate(bytes);
}

void FakeDevice::release(void* address) noexcept {
  const std::scoped_lock lock(state_->mutex);
  state_->memory.release(address);
}

void FakeDevice::launch(Stream& stream, const std::string& node, const std::vector<Use>& uses,
                        std::function<void()> work) {
  dynamic_cast<Worker&>(stream).queue({.action = Action::launch, .node = node}, uses, std::move(work));
}

bool FakeDevice::owns(const void* address) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->memory.find(address, 0) != nullptr;
}

void* FakeDevice::reach(const void* address, size_t bytes) const {
  const std::scoped_lock lock(state_->mutex);
  void* contents = state_->memory.find(address, bytes);
  if (contents == nullptr && bytes > 0) throw KernelError("the fake device touched memory outside its allocations");
  return contents;
}

void FakeDevice::inject_fault(Action action, size_t skipped, bool is_late) {
  const std::scoped_lock lock(state_->mutex);
  state_->fault = {action, skipped, is_late};
}

std::vector<FakeDevice::LogEntry> FakeDevice::log() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->log;
}

size_t FakeDevice::count(Action action) const {
  const std::scoped_lock lock(state_->mutex);
  return std::count_if(state_->log.begin(), state_->log.end(),
                       [&](const LogEntry& entry) { return entry.action == action; });
}

void FakeDevice::clear_log() {
  const std::scoped_lock lock(state_->mutex);
  state_->log.clear();
}

size_t FakeDevice::allocated_bytes() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->memory.allocated_bytes();
}

}  // namespace treadle::testing
