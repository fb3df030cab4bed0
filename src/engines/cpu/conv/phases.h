// A convolution, direct or transposed, as GEMMs over a channels-last image with its padding filled in.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "engines/cpu/gemm/gemm.h"
#include "engines/cpu/part.h"
#include "engines/cpu/pool/sliding_window.h"
#include "treadle/extend/graph.h"

namespace treadle::cpu {

// The outputs along one axis that use the same taps. A direct convolution has one phase, a transposed one as many as
// its stride. Output `first_output + i * output_step` reads, for the j-th tap, `first_read + i * input_step + j *
// read_step`.
struct AxisPhase {
  int64_t outputs;
  int64_t first_output;
  int64_t output_step;
  int64_t input_step;
  int64_t taps;
  int64_t first_tap;
  int64_t tap_step;
  int64_t first_read;
  int64_t read_step;
};

// One GEMM. Offsets are as in `Gemm`, and its runs are those in [first_run, first_run + run_count) of a shared list.
struct Phase {
  std::array<RowAxis, 4> row_axes;
  int64_t output_offset;
  int64_t first_run;
  int64_t run_count;
  int64_t run_length;
  // Its first output along the second axis.
  int64_t first_row;
};

using Extents = std::array<int64_t, max_spatial_axes>;
using Region = std::array<IndexRange, max_spatial_axes>;

struct ConvolutionSizes {
  int64_t batch;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  Extents input;
  Extents output;
  Extents kernel;

  int64_t input_pixels() const { return input[0] * input[1] * input[2]; }
  int64_t output_pixels() const { return output[0] * output[1] * output[2]; }
  int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }

  Region whole_input() const { return {{{0, input[0]}, {0, input[1]}, {0, input[2]}}}; }
  bool reaches_outside(const Region& region) const;
  // Over the batch and the channels. The count stops far short of overflowing, at more than can be allocated.
  int64_t elements_of(const Region& region) const;
};

enum class WindowKind : uint8_t {
  // Leaves out taps at either end that meet only padding, which spares small images most of their weights.
  direct,
  direct_with_all_taps,
  // Has a phase for each region of the output in which the same taps meet the image, so that none reads padding.
  direct_by_regions,
  transposed,
};

// Calls `fill(pixel, count, source)` for each stretch of a row of `stored`, where `source` is the first pixel of the
// input that it holds, or negative in the padding.
template <class Fill>
void for_each_stretch(const ConvolutionSizes& sizes, const Region& stored, int64_t pixel_words, const Threads& threads,
                      const Fill& fill) {
  const int64_t width = stored[2].size();
  const IndexRange inside = steps_inside(stored[2].begin, 1, width, sizes.input[2]);
  const auto fill_pixels = [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t row = begin / width; row * width < end; ++row) {
      const int64_t y = stored[1].begin + row % stored[1].size();
      const int64_t z = stored[0].begin + row / stored[1].size() % stored[0].size();
      const int64_t image = row / stored[1].size() / stored[0].size();
      const bool is_inside = z >= 0 && z < sizes.input[0] && y >= 0 && y < sizes.input[1];
      const int64_t first = std::max<int64_t>(begin - row * width, 0);
      const int64_t last = std::min(end - row * width, width);
      const int64_t from = is_inside ? std::clamp(inside.begin, first, last) : last;
      const int64_t to = std::clamp(inside.end, from, last);
      if (from > first) fill(row * width + first, from - first, -1);
      if (to > from) {
        fill(row * width + from, to - from,
             ((image * sizes.input[0] + z) * sizes.input[1] + y) * sizes.input[2] + stored[2].begin + from);
      }
      if (last > to) fill(row * width + to, last - to, -1);
    }
  };
  if (pixel_words == 0) return;
  threads.run_ranges(sizes.batch * stored[0].size() * stored[1].size() * width,
                     divide_up(min_piece_floats, pixel_words), fill_pixels);
}

// Calls `multiply(group, share, thread)` on shares that cover each group, each of which is `work`. `thread` is the
// first of those that the share has.
template <class Multiply>
void for_each_group(int64_t groups, int64_t work, const Threads& threads, const Multiply& multiply) {
  // A fork for each group costs little if each thread gets this much of it.
  constexpr int64_t forking_work = 32 * min_piece_work;
  const bool are_enough = groups >= 2 * threads.count();
  if (groups == 1 || (!are_enough && work / threads.count() >= forking_work)) {
    for (int64_t group = 0; group < groups; ++group) multiply(group, threads, 0);
    return;
  }
  const int64_t parts =
      are_enough ? 1 : std::clamp<int64_t>(2 * work / min_piece_work, 1, divide_up(4 * threads.count(), groups));
  // Small groups share cache lines of the output, so a range goes through the groups for one part of their rows.
  threads.run_ranges(parts * groups, divide_up(min_piece_work * parts, work),
                     [&](int64_t begin, int64_t end, int thread) {
                       for (int64_t piece = begin; piece < end; ++piece)
                         multiply(piece % groups, GemmShare(piece / groups, parts), thread);
                     });
}

// Gives `direct_by_regions` where several smaller GEMMs are faster, and else `direct`. They read no padding, and need
// no padded copy of the image, a pixel of which would cost as much as `copy_taps` taps.
WindowKind choose_direct_kind(const WindowAxes& axes, double copy_taps);
// Whether a direct convolution's window may reach outside the image.
bool may_read_padding(const Node& node, const WindowSettings& settings);
// At least as many pixels as the read region of a convolution has.
Dim bound_read_pixels(const Node& node, const WindowSettings& settings, bool is_transposed);

class PhasePlanner {
 public:
  // `axes` are as `WindowSettings` places them.
  PhasePlanner(const WindowAxes& axes, WindowKind kind, int64_t batch, int64_t channels, int64_t filters,
               int64_t groups);

  const ConvolutionSizes& sizes() const { return sizes_; }
  int64_t phase_count() const { return axis_phase_count(0) * axis_phase_count(1) * axis_phase_count(2); }
  // All that the phases read of the input, and of the padding around it.
  Region read_region() const;
  // Of all phases together.
  int64_t max_run_count() const { return sizes_.taps() * (kind_ == WindowKind::direct_by_regions ? phase_count() : 1); }
  // For an input of which `stored` lies in memory. A pitch of 0 stands for dense pixels.
  void plan(const Region& stored, Phase* phases, Run* runs, int64_t input_pitch = 0, int64_t output_pitch = 0) const;

 private:
  int64_t axis_phase_count(size_t axis) const;
  AxisPhase axis_phase(size_t axis, int64_t index) const;

  WindowAxes axes_;
  WindowKind kind_;
  ConvolutionSizes sizes_;
};

}  // namespace treadle::cpu
