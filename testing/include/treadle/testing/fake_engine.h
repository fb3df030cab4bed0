// An engine that runs the reference kernels on a fake device.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "treadle/extend/engine.h"
#include "treadle/registry.h"
#include "treadle/testing/fake_device.h"

namespace treadle::testing {

// Says which nodes an engine takes. It must give one node the same answer each time.
using NodeFilter = std::function<Verdict(const Node&)>;

// Takes about this share of the nodes, chosen by their names and the seed.
NodeFilter random_share(double share, uint64_t seed);

// For `Registry::add_engine`. The engine takes every node on numbers that `filter`, if given, lets it.
std::shared_ptr<Engine> make_fake_engine(const Registry& registry, std::shared_ptr<FakeDevice> device,
                                         NodeFilter filter = {});

}  // namespace treadle::testing
