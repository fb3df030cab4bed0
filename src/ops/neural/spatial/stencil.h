// The weighted elements around one point of a plane of any rank, built up an axis at a time.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace treadle {

// A whole position along one axis. It may lie anywhere, or be NaN.
struct AxisTap {
  double position;
  double weight;
};

inline std::array<AxisTap, 2> linear_taps(double position) {
  const double below = std::floor(position);
  return {{{below, 1 - (position - below)}, {below + 1, position - below}}};
}

class Stencil {
 public:
  struct Tap {
    int64_t offset;
    double weight;
  };

  // Starts again with no axes.
  void reset() { taps_.assign(1, {0, 1}); }

  // Adds the next axis, outermost first. Taps outside it are dropped, so they read as zeros.
  void add_axis(int64_t size, std::span<const AxisTap> taps) {
    coarser_.swap(taps_);
    taps_.clear();
    for (const Tap& outer : coarser_) {
      for (const AxisTap& tap : taps) {
        if (!(tap.position >= 0 && tap.position < static_cast<double>(size))) continue;
        taps_.push_back({outer.offset * size + static_cast<int64_t>(tap.position), outer.weight * tap.weight});
      }
    }
  }

  const std::vector<Tap>& taps() const { return taps_; }

  double sample(const double* plane) const {
    double sum = 0;
    for (const Tap& tap : taps_) sum += tap.weight * plane[tap.offset];
    return sum;
  }

 private:
  std::vector<Tap> taps_;
  std::vector<Tap> coarser_;
};

}  // namespace treadle
