// Class probabilities from those of each pair of classes.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace treadle {

// `wins` holds, for each pair i < j in order, the probability of i given that it is i or j.
std::vector<double> couple_pairs(std::span<const double> wins, size_t classes);

}  // namespace treadle
