// A stand-in for a GPU that runs the same bodies on the host, so that all but `nvidia/` is tested on any machine.
#pragma once

#include <atomic>
#include <memory>

#include "device/driver.h"

namespace treadle::cuda {

// What the streams of a driver have been asked to do.
struct DriverCounts {
  std::atomic<int64_t> launches;
  std::atomic<int64_t> captures;
  std::atomic<int64_t> replays;
  std::atomic<int64_t> large_copies;
  // The graphs that exist now.
  std::atomic<int64_t> graphs;
  // If set, the next wait fails as one does after an illegal access.
  std::atomic<int64_t> is_broken;
};

std::unique_ptr<Driver> open_host_driver(DriverCounts& counts);

}  // namespace treadle::cuda
