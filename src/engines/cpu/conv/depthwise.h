// Depthwise convolution of channels-last images, and that of narrow groups, whose filters also share a vector.
#pragma once

#include <vector>

#include "engines/cpu/gemm/integer_operands.h"
#include "engines/cpu/pool/sliding_window.h"

namespace treadle::cpu {

// Neighbours in a row of the output that are computed together. With seven weights and a pixel, their sums fill 16
// registers.
inline constexpr int depthwise_group = 8;

// Whether the kernels that load each pixel of a row once for all its taps can take this window.
inline bool has_usual_width(const WindowAxes& axes) {
  const auto& [depth, height, width] = axes;
  const bool is_flat = depth.kernel == 1 && depth.input == 1 && depth.output == 1 && depth.position(0, 0) == 0;
  const bool is_usual = width.kernel == 3 || width.kernel == 5 || (width.kernel == 7 && width.stride == 1);
  return is_flat && is_usual && width.stride <= (width.dilation == 1 ? 2 : 1);
}

// Outputs of one row that are computed together. In a usual window with a dilation, they lie that far apart. Offsets
// and steps are in elements.
struct OutputGroup {
  // The row counts those of all images and planes.
  int64_t row;
  int64_t x;
  int64_t count;
  int64_t output_offset;
  int64_t output_step;
  // The rest is for a usual window.
  IndexRange row_taps;
  // Of the first pixel that the first of those taps reads, whether or not that lies inside.
  int64_t input_offset;
  int64_t input_step;
  // A bit for each pixel from there on that does.
  uint32_t inside;
};

// Calls `convolve(group)` for the groups of some pixels.
template <class Convolve>
void for_each_output_group(const SlidingWindow& job, Part pixels, const Convolve& convolve) {
  const auto& [depth, height, width] = job.axes;
  const bool is_usual = has_usual_width(job.axes);
  const int64_t spacing = is_usual ? width.dilation : 1;
  const auto steps_up = [&](int64_t distance) { return spacing == 1 ? distance : divide_up(distance, spacing); };
  for (int64_t row = pixels.begin / width.output; row * width.output < pixels.end; ++row) {
    const int64_t y = row % height.output;
    const IndexRange row_taps = height.taps_inside(y);
    const int64_t input_row = row / height.output * height.input + height.position(y, row_taps.begin);
    const int64_t first = std::max<int64_t>(pixels.begin - row * width.output, 0);
    const int64_t last = std::min(pixels.end - row * width.output, width.output);
    for (int64_t phase = first; phase < std::min(first + spacing, last); ++phase) {
      for (int64_t x = phase; x < last; x += depthwise_group * spacing) {
        const int64_t count = std::min<int64_t>(steps_up(last - x), depthwise_group);
        const int64_t start = width.position(x, 0);
        const int64_t reach = is_usual ? (count - 1) * width.stride + width.kernel : 0;
        const auto bits_before = [&](int64_t place) {
          return (1U << std::min(steps_up(std::max<int64_t>(place - start, 0)), reach)) - 1;
        };
        convolve(OutputGroup{.row = row,
                             .x = x,
                             .count = count,
                             .output_offset = (row * width.output + x) * job.output_pitch,
                             .output_step = spacing * job.output_pitch,
                             .row_taps = row_taps,
                             .input_offset = (input_row * width.input + start) * job.input_pitch,
                             .input_step = spacing * job.input_pitch,
                             .inside = bits_before(width.input) & ~bits_before(0)});
      }
    }
  }
}

// For float32, with any window and any narrow groups.
WindowFunction* float_depthwise(InstructionSet set);

// Integer weights less their zero points, as words [rows of the window / `rows_in_word`, width, channels]. A word holds
// the taps above one another: three as int8 for VNNI, or else two as int16.
struct DepthwiseWords {
  int64_t rows_in_word;
  // Both lists have a vector to spare at their end.
  std::vector<int32_t> words;
  std::vector<int32_t> sums;
};

// Each byte of the input is read exclusive-or `flip`, as unsigned.
struct DepthwiseIntegers {
  const DepthwiseWords* weights;
  uint8_t flip;
  int32_t zero_point;
  IntegerColumns columns;
  // A thread's room for `depthwise_workspace_words`.
  int32_t* workspace;
};

// For each channel, the start and the scale of its sums, the staged results of a group, and a byte of padding.
constexpr int64_t depthwise_workspace_words(int64_t channels) {
  return (3 + depthwise_group) * round_up(channels, block_columns);
}

using IntegerDepthwise = void(const SlidingWindow& job, const DepthwiseIntegers& integers, Part pixels);

IntegerDepthwise* integer_depthwise(InstructionSet set);

}  // namespace treadle::cpu
