// Finds unordered uses of the same bytes from the order in which work is queued, with vector clocks.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "treadle/testing/fake_device.h"

namespace treadle::testing {

class RaceFinder {
 public:
  // For each stream, how many of its tasks are known to come before.
  using Clock = std::map<int, uint64_t>;

  // Adds a task to a stream. Throws `KernelError` if it races with an earlier one.
  void add(int stream, const std::string& task, const std::vector<FakeDevice::Use>& uses);
  const Clock& clock_of(int stream) { return clocks_[stream]; }
  void wait(int stream, const Clock& event);
  void synchronize(int stream);
  void close(int stream);

 private:
  struct Pending {
    FakeDevice::Use use;
    int stream;
    uint64_t tick;
    std::string task;
  };

  std::map<int, Clock> clocks_;
  // The uses that the host does not yet know to be done.
  std::vector<Pending> pending_;
};

}  // namespace treadle::testing
