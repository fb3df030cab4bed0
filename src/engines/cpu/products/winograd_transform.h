// The transforms of Winograd's convolution on one tile of a channels-last image.
#pragma once

#include <cstdint>

#include "engines/cpu/instruction_set.h"
#include "ops/fused_product/activation.h"
#include "ops/neural/window.h"

namespace treadle::cpu {

// A square of pixels, of which those in `rows` and `columns` lie inside the image. In floats.
struct ImageTile {
  // Of the first pixel, whether or not that lies inside.
  int64_t offset;
  int64_t row_stride;
  int64_t pixel_stride;
  IndexRange rows;
  IndexRange columns;
};

// As in `Product`, moved to the first channel.
struct Epilogue {
  const float* bias;
  const float* residual;
  float* output;
  Activation activation;
};

// A transformed tile is 36 rows of channels, `stride` floats apart, each padded to whole panels.
struct WinogradTransforms {
  // From 6 x 6 pixels, with zeros for those outside.
  void (*input)(const float* image, const ImageTile& tile, int64_t channels, float* transformed, int64_t stride);
  // To 4 x 4 pixels.
  void (*output)(const float* transformed, int64_t stride, int64_t channels, const ImageTile& tile, const Epilogue&);
  // That reads the channels in multiples of this.
  int64_t lanes;
};

WinogradTransforms winograd_transforms(InstructionSet set);

}  // namespace treadle::cpu
