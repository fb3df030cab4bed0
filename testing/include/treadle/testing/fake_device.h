// An accelerator made of threads, for testing engines and Treadle itself without hardware.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "treadle/extend/device.h"

namespace treadle::testing {

struct FakeDeviceOptions {
  int streams = 1;
  // Each launch and copy first sleeps for a seeded random time up to this.
  std::chrono::microseconds longest_delay{0};
  uint64_t seed = 0;
};

// The host faults if it touches this device's addresses. Two streams that use the same bytes with no event or wait
// between them, one of them writing, are a `KernelError` whatever the timing.
class FakeDevice : public Device {
 public:
  enum class Action : uint8_t { allocation, launch, copy_to_device, copy_to_host, copy_on_device, wait };

  struct LogEntry {
    Action action;
    // Numbered in the order of creation; -1 for an allocation.
    int stream = -1;
    // Of an allocation or a copy.
    size_t bytes = 0;
    // Of a launch.
    std::string node = {};
  };

  // Device memory that a launch reads or writes.
  struct Use {
    const void* address;
    size_t bytes;
    bool writes;
  };

  explicit FakeDevice(const FakeDeviceOptions& options = {});
  ~FakeDevice() override;

  std::string name() const override { return "fake"; }
  void* allocate(size_t bytes) override;
  void release(void* address) noexcept override;
  int stream_count() const override;
  std::unique_ptr<Stream> create_stream() override;
  std::unique_ptr<Event> create_event() override;

  // Queues `work` on one of this device's streams. A `treadle::Error` from it is reported against `node`.
  void launch(Stream& stream, const std::string& node, const std::vector<Use>& uses, std::function<void()> work);
  bool owns(const void* address) const;
  // Where the device's own code finds these bytes. Throws unless they lie within one live allocation.
  void* reach(const void* address, size_t bytes) const;

  // Makes one action fail: the next of its kind after `skipped` more. A late launch or copy fails on its stream, so
  // that only a later `synchronize` tells. A wait that fails is silently left out.
  void inject_fault(Action action, size_t skipped = 0, bool is_late = false);
  // All that was asked of the device since the last `clear_log`, in the order of asking.
  std::vector<LogEntry> log() const;
  size_t count(Action action) const;
  void clear_log();
  size_t allocated_bytes() const;

 private:
  struct State;
  class Worker;
  std::unique_ptr<State> state_;
};

}  // namespace treadle::testing
