// Minimises the sum of (r[j][i] p[i] - r[i][j] p[j])^2 over probabilities p, one coordinate at a time. The models were
// calibrated with LIBSVM, so the iteration stops where that does, not at the exact minimum.
#include "ops/classical/pairwise_coupling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace treadle {

std::vector<double> couple_pairs(std::span<const double> wins, size_t classes) {
  // The objective is p' form p.
  std::vector<double> form(classes * classes);
  const double* next = wins.data();
  for (size_t i = 0; i < classes; ++i) {
    for (size_t j = i + 1; j < classes; ++j) {
      constexpr double least = 1e-7;
      const double win = std::clamp(*next++, least, 1 - least);
      form[i * classes + i] += (1 - win) * (1 - win);
      form[j * classes + j] += win * win;
      form[i * classes + j] = form[j * classes + i] = -win * (1 - win);
    }
  }

  std::vector<double> p(classes, 1.0 / static_cast<double>(classes));
  std::vector<double> gradient(classes);
  for (size_t i = 0; i < classes; ++i) gradient[i] = std::inner_product(p.begin(), p.end(), &form[i * classes], 0.0);
  const auto objective = [&] { return std::inner_product(p.begin(), p.end(), gradient.begin(), 0.0); };
  const double tolerance = 0.005 / static_cast<double>(classes);
  for (size_t sweep = 0; sweep < std::max<size_t>(100, classes); ++sweep) {
    const double level = objective();
    if (std::ranges::all_of(gradient, [&](double slope) { return std::abs(slope - level) < tolerance; })) break;
    for (size_t i = 0; i < classes; ++i) {
      const double step = (objective() - gradient[i]) / form[i * classes + i];
      p[i] += step;
      for (size_t j = 0; j < classes; ++j) {
        gradient[j] = (gradient[j] + step * form[i * classes + j]) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
  return p;
}

}  // namespace treadle
