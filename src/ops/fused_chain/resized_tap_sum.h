// What is left of a convolution of a resized image once its channels have been mixed before the resizing.
#pragma once

#include "treadle/registry.h"

namespace treadle {

void add_resized_tap_sum(Registry& registry);

}  // namespace treadle
