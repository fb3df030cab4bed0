// The one function that a plug-in exports.
#include "plugin.h"

int treadle_plugin(int host_version, treadle::Registry* registry) {
  if (host_version == treadle::plugin_version) {
    registry->add_operator(random_choice());
    registry->add_engine("rectifier", make_rectifier_engine);
  }
  return treadle::plugin_version;
}
