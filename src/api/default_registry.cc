// The built-in operators and engines. Nothing else names the engines.
#include "api/cuda_engine.h"
#include "engines/cpu/cpu_engine.h"
#include "engines/reference/reference_engine.h"
#include "ops/operators.h"
#include "treadle/treadle.h"

namespace treadle {
namespace {

const Registry& builtin_registry() {
  static const Registry builtin = [] {
    Registry registry = Registry::empty();
    add_builtin_operators(registry);
    registry.add_engine("cpu", [](const Registry&) { return make_cpu_engine(); });
    registry.add_engine("reference", make_reference_engine);
    registry.add_engine("cuda", load_cuda_engine);
    return registry;
  }();
  return builtin;
}

}  // namespace

Registry::Registry() : Registry(builtin_registry()) {}

std::string_view version() { return TREADLE_VERSION; }

}  // namespace treadle
