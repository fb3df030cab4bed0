// Choosing Winograd's algorithm for the convolutions that it makes faster.
#pragma once

#include "treadle/extend/graph.h"

namespace treadle::cpu {

void use_winograd(Graph& partition);

}  // namespace treadle::cpu
