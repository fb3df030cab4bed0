// Depthwise convolution and pooling of channels-last images: each channel is reduced over a window on its own.
#pragma once

#include <array>
#include <cstdint>

#include "engines/cpu/instruction_set.h"
#include "ops/fused_product/activation.h"
#include "ops/neural/window.h"
#include "treadle/extend/threads.h"

namespace treadle::cpu {

inline constexpr size_t most_spatial_axes = 3;
using WindowAxes = std::array<WindowAxis, most_spatial_axes>;

// Puts axes of size 1 in front.
inline WindowAxes all_axes(const Window& window) {
  WindowAxes axes;
  std::copy_backward(window.begin(), window.end(), axes.end());
  return axes;
}

enum class Reduction : uint8_t { weighted_sum, maximum, mean, mean_with_padding };

struct SlidingWindow {
  Reduction reduction = Reduction::maximum;
  int64_t batch = 0;
  int64_t channels = 0;
  WindowAxes axes = {};
  const float* input = nullptr;
  float* output = nullptr;

  // These are for a weighted sum, as in `Product`. The weights are panels [channels / 16, taps, 16].
  const float* weights = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  Activation activation = {};
};

void slide_window(InstructionSet set, const SlidingWindow& job, const Threads& threads);

// The maximum or mean over the middle axis of [planes, pixels, channels].
void reduce_planes(InstructionSet set, Reduction reduction, const float* input, int64_t planes, int64_t pixels,
                   int64_t channels, float* output, const Threads& threads);

}  // namespace treadle::cpu
