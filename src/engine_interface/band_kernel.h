// Kernels that can compute some rows of a channels-last image, so that a chain of them can run depth-first.
#pragma once

#include <cstdint>
#include <optional>

#include "treadle/extend/kernel.h"
#include "treadle/extend/window.h"

namespace treadle {

// Some rows of one image of the output.
struct Band {
  int64_t image = 0;
  IndexRange rows = {};
  // Each of these is null, or stands in for the address of the first input or the output. Only the rows that the band
  // reads or writes exist there.
  const void* input = nullptr;
  void* output = nullptr;
  // Where its part of the threads' workspace starts, in bytes.
  size_t workspace_offset = 0;
};

struct BandGeometry {
  WindowAxis height;
  // A band starts at a multiple of this many rows, and ends at one or with the image.
  int64_t granule = 1;
  // Whether `start_bands` reads the whole input.
  bool needs_whole_input = false;
};

// The second base of such a kernel. Its first input and its output are [batch, channels, height, width]. A result has
// the same bits in any band, and in a whole launch.
class BandKernel {
 public:
  virtual ~BandKernel() = default;

  // Whether it may have bands at some shape. It is asked when the model is loaded.
  virtual bool has_bands(const Node& node) const = 0;
  virtual BandGeometry band_geometry(const Launch& launch) const = 0;
  // Is called once before the bands, with all threads.
  virtual void start_bands(Launch& /*launch*/) const {}
  virtual void launch_band(const Launch& launch, const Band& band) const = 0;
};

}  // namespace treadle
