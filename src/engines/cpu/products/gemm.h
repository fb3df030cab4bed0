// The float32 matrix product behind linear layers and convolutions, on plain pointers.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"
#include "engines/cpu/instruction_set.h"
#include "ops/fused_product/activation.h"
#include "treadle/extend/threads.h"

namespace treadle::cpu {

// Weights [depth, columns] are read as panels [columns / 16, depth, 16], the last one padded with zeros. That is the
// storage format {.order = {1, 0}, .block_axis = 1, .block = 16}, or {.block_axis = 0, .block = 16} for their
// transpose.
inline constexpr int64_t panel_width = 16;

// In floats.
constexpr int64_t packed_size(int64_t depth, int64_t columns) { return round_up(columns, panel_width) * depth; }

struct NarrowWeights;

// One of the nested axes that count a product's rows. Strides are in floats.
struct RowAxis {
  int64_t count = 1;
  int64_t input_stride = 0;
  int64_t output_stride = 0;
};

// A contiguous stretch of an input row, and the first row of the weights that it meets.
struct Run {
  int64_t input_offset = 0;
  int64_t weight_row = 0;
};

inline constexpr std::array<Run, 1> single_run{};

// output = activation(input x weights + bias + residual). An input row is a list of runs at fixed offsets from its
// start, so the window of a channels-last convolution is a row as it lies in the image.
struct Product {
  const float* input = nullptr;
  const float* weights = nullptr;
  // One for each column, or null.
  const float* bias = nullptr;
  // Laid out like the output, and may be the output; or null.
  const float* residual = nullptr;
  float* output = nullptr;
  Activation activation = {};

  // Outermost first.
  std::array<RowAxis, 4> row_axes = {};
  std::span<const Run> runs = single_run;
  int64_t run_length = 0;
  int64_t columns = 0;
  // Floats from one panel of the weights to the next.
  int64_t panel_stride = 0;
  // If set, these name another micro-kernel than that for float32.
  const NarrowWeights* narrow_weights = nullptr;

  // Of contiguous matrices [rows, depth] and [rows, columns]. Their strides are those of `row_axes.back()`.
  static Product of_matrices(int64_t rows, int64_t depth, int64_t columns) {
    return {.row_axes = {{{}, {}, {}, {rows, depth, columns}}},
            .run_length = depth,
            .columns = columns,
            .panel_stride = depth * panel_width};
  }

  int64_t rows() const { return row_axes[0].count * row_axes[1].count * row_axes[2].count * row_axes[3].count; }
  int64_t depth() const { return static_cast<int64_t>(runs.size()) * run_length; }
};

// Any size may be zero. Allocates nothing, and gives the same bits at any thread count. Small products stay on the
// caller; inside a piece of other threaded work, pass `Threads(1)`.
void multiply(InstructionSet set, const Product& product, const Threads& threads);

// Fills `packed_size(depth, columns)` floats from a matrix whose element (k, n) is at k * depth_stride + n *
// column_stride.
void pack_panels(InstructionSet set, const float* matrix, int64_t depth, int64_t columns, int64_t depth_stride,
                 int64_t column_stride, float* panels);

}  // namespace treadle::cpu
