// The transforms of Winograd's convolution along one axis of a channels-last image.
#pragma once

#include <cstdint>

#include "engines/cpu/products/winograd_transform.h"

namespace treadle::cpu {

// Pixels in a line, of which those in `inside` lie in the image. In floats.
struct LineTile {
  // Of the first pixel, whether or not that lies inside.
  int64_t offset;
  int64_t pixel_stride;
  IndexRange inside;
};

// A transformed tile is 8 rows of channels, `stride` floats apart, each padded to whole panels.
struct LineTransforms {
  // From 8 pixels, with zeros for those outside.
  void (*input)(const float* image, LineTile tile, int64_t channels, float* transformed, int64_t stride);
  // To `outputs` pixels.
  void (*output)(const float* transformed, int64_t stride, int64_t channels, int64_t outputs, LineTile tile,
                 const Epilogue&);
};

LineTransforms line_transforms(InstructionSet set);

}  // namespace treadle::cpu
