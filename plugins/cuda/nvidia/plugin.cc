// The entry of the plug-in.
#include "treadle/extend/plugin.h"

#include "engine/engine.h"
#include "nvidia/nvidia_driver.h"

int treadle_plugin(int host_version, treadle::Registry* registry) {
  if (host_version == treadle::plugin_version) treadle::cuda::add_engine(*registry, treadle::cuda::open_nvidia_driver);
  return treadle::plugin_version;
}
