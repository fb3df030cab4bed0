// Depthwise convolution and pooling of channels-last images: each channel is reduced over a window on its own.
#pragma once

#include <array>
#include <cstdint>

#include "engines/cpu/gemm/epilogue.h"
#include "engines/cpu/instruction_set.h"
#include "engines/cpu/part.h"
#include "ops/neural/window.h"
#include "treadle/extend/threads.h"

namespace treadle::cpu {

inline constexpr size_t max_spatial_axes = 3;
using WindowAxes = std::array<WindowAxis, max_spatial_axes>;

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
  // Elements from one pixel to the next.
  int64_t input_pitch = channels;
  int64_t output_pitch = channels;
  // For a weighted sum, `channels` counts the filters. A group has so many of them, and of the input's channels.
  int64_t group_filters = 1;
  int64_t group_channels = 1;
  // For a weighted sum of floats: the filters to compute, which start a panel.
  Part filters = {0, channels};
  const void* input = nullptr;
  // For a weighted sum: panels [channels / 16, taps, group_channels, 16].
  const void* weights = nullptr;
  // That of a pool holds only the output.
  Epilogue epilogue = {};

  int64_t output_rows() const { return batch * axes[0].output * axes[1].output; }

  // How many pixels are worth a thread's while.
  int64_t pixel_grain() const {
    // Up to 3 x 3 taps take about as long as moving the pixel. A cancel is seen between ranges, so it also matters that
    // those of a huge window are short.
    int64_t min_pixels = 9 * min_piece_floats / (channels * group_channels);
    for (const WindowAxis& axis : axes) min_pixels /= std::clamp<int64_t>(axis.input, 1, axis.kernel);
    return std::min(min_piece_floats / channels, min_pixels) + 1;
  }

  // Calls `work(pixels, thread)` on ranges that cover the output.
  template <class Work>
  void share_pixels(const Threads& threads, const Work& work) const {
    threads.run_ranges(output_rows() * axes[2].output, pixel_grain(),
                       [&](int64_t begin, int64_t end, int thread) { work(Part{begin, end}, thread); });
  }
};

// The taps of one output pixel that lie inside the image.
class PixelWindow {
 public:
  PixelWindow(const SlidingWindow& job, int64_t pixel) : job_(job) {
    for (size_t axis = max_spatial_axes; axis-- > 0; pixel /= job.axes[axis].output) {
      places_[axis] = pixel % job.axes[axis].output;
      taps_[axis] = job.axes[axis].taps_inside(places_[axis]);
    }
    image_ = pixel;
  }

  // Moves to the next pixel of the same row.
  void advance() { taps_.back() = job_.axes.back().taps_inside(++places_.back()); }

  // Calls `use(row, column, offset)` with each tap's place in the window, and the first channel that it reads.
  template <class Use>
  [[gnu::always_inline]] void for_each_tap(const Use& use) const {
    const auto& [depth, height, width] = job_.axes;
    const int64_t step = width.dilation * job_.input_pitch;
    for (int64_t z = taps_[0].begin; z < taps_[0].end; ++z) {
      for (int64_t y = taps_[1].begin; y < taps_[1].end; ++y) {
        const int64_t row =
            (image_ * depth.input + depth.position(places_[0], z)) * height.input + height.position(places_[1], y);
        int64_t offset = (row * width.input + width.position(places_[2], taps_[2].begin)) * job_.input_pitch;
        for (int64_t x = taps_[2].begin; x < taps_[2].end; ++x, offset += step) use(z * height.kernel + y, x, offset);
      }
    }
  }

 private:
  const SlidingWindow& job_;
  int64_t image_;
  std::array<int64_t, max_spatial_axes> places_{};
  std::array<IndexRange, max_spatial_axes> taps_;
};

// Computes some pixels of the output.
using WindowFunction = void(const SlidingWindow& job, Part pixels);

// For the maximum and the means of float32.
WindowFunction* window_function(InstructionSet set);
// For the maximum of int8 or uint8.
WindowFunction* integer_maximum_function(InstructionSet set, DType dtype);

// The maximum or mean over the middle axis of [planes, pixels, channels].
void reduce_planes(InstructionSet set, Reduction reduction, const float* input, int64_t planes, int64_t pixels,
                   int64_t channels, float* output, const Threads& threads);

}  // namespace treadle::cpu
