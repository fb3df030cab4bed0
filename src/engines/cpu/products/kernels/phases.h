// A convolution, direct or transposed, as products over a channels-last image with its padding filled in.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "engines/cpu/products/gemm.h"
#include "engines/cpu/products/sliding_window.h"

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

// One product. Offsets are in floats, and its runs are those in [first_run, first_run + run_count) of a shared list.
struct Phase {
  std::array<RowAxis, 4> row_axes;
  int64_t output_offset;
  int64_t first_run;
  int64_t run_count;
  int64_t run_length;
};

using Extents = std::array<int64_t, most_spatial_axes>;
using Region = std::array<IndexRange, most_spatial_axes>;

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
};

class PhasePlanner {
 public:
  // `axes` are as `WindowSettings` places them.
  PhasePlanner(const WindowAxes& axes, bool is_transposed, int64_t batch, int64_t channels, int64_t filters,
               int64_t groups);

  const ConvolutionSizes& sizes() const { return sizes_; }
  int64_t phase_count() const { return axis_phase_count(0) * axis_phase_count(1) * axis_phase_count(2); }
  // All that the phases read of the input, and of the padding around it.
  Region read_region() const;
  // For an input of which `stored` lies in memory. All phases together have at most a run for each tap.
  void plan(const Region& stored, Phase* phases, Run* runs) const;

 private:
  int64_t axis_phase_count(size_t axis) const;
  AxisPhase axis_phase(size_t axis, int64_t index) const;

  WindowAxes axes_;
  bool is_transposed_;
  ConvolutionSizes sizes_;
};

}  // namespace treadle::cpu
