// A window unrolled into runs of elements: the one loop nest behind the reference convolutions and pools.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/neural/window.h"
#include "ops/work_meter.h"

namespace treadle {

// Through `tap`, the `count` outputs from `output` on read the inputs `input`, `input + step`, and so on. All three are
// row-major offsets over the spatial axes.
struct WindowRun {
  int64_t tap;
  int64_t output;
  int64_t input;
  int64_t step;
  int64_t count;
};

// Every pair of an output and a tap that is not padding, with the taps of each output in order.
std::vector<WindowRun> runs_of(WorkMeter& meter, const Window& window);

// Adds each element of a matrix [taps, outputs] to the place in `plane` that its tap and output would read.
template <class T>
void fold_runs(const std::vector<WindowRun>& runs, const T* matrix, int64_t outputs, T* plane) {
  for (const WindowRun& run : runs) {
    const T* row = matrix + run.tap * outputs + run.output;
    for (int64_t index = 0; index < run.count; ++index) plane[run.input + index * run.step] += row[index];
  }
}

}  // namespace treadle
