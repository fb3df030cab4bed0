// Built once for each way in which a plug-in can be unusable.
#include <stdexcept>

#include "treadle/registry.h"

#ifndef without_entry
extern "C" int treadle_plugin([[maybe_unused]] int host_version, treadle::Registry* registry) {
  registry->add_pass({"left_over", {}});
#ifdef that_throws
  throw std::runtime_error("no licence");
#else
  return host_version + 1;
#endif
}
#endif
