#include "race_finder.h"

#include <algorithm>

#include "treadle/error.h"

namespace treadle::testing {
namespace {

bool conflict(const FakeDevice::Use& a, const FakeDevice::Use& b) {
  const auto start = [](const FakeDevice::Use& use) { return reinterpret_cast<uintptr_t>(use.address); };
  return (a.writes || b.writes) && std::max(start(a), start(b)) < std::min(start(a) + a.bytes, start(b) + b.bytes);
}

}  // namespace

void RaceFinder::add(int stream, const std::string& task, const std::vector<FakeDevice::Use>& uses) {
  Clock& clock = clocks_[stream];
  const uint64_t tick = ++clock[stream];
  for (const Pending& earlier : pending_) {
    if (earlier.tick <= clock[earlier.stream]) continue;
    if (std::any_of(uses.begin(), uses.end(), [&](const FakeDevice::Use& use) { return conflict(use, earlier.use); })) {
      throw KernelError("a race on the fake device: nothing orders " + task + " on stream " + std::to_string(stream) +
                        " after " + earlier.task + " on stream " + std::to_string(earlier.stream));
    }
  }
  for (const FakeDevice::Use& use : uses) pending_.push_back({use, stream, tick, task});
}

void RaceFinder::wait(int stream, const Clock& event) {
  Clock& clock = clocks_[stream];
  for (const auto& [other, tick] : event) clock[other] = std::max(clock[other], tick);
}

void RaceFinder::synchronize(int stream) {
  std::erase_if(pending_, [&](const Pending& earlier) { return earlier.tick <= clocks_[stream][earlier.stream]; });
}

void RaceFinder::close(int stream) {
  synchronize(stream);
  clocks_.erase(stream);
}

}  // namespace treadle::testing
