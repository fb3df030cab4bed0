#include "ops/neural/window_runs.h"

#include <utility>

namespace treadle {

std::vector<WindowRun> runs_of(WorkMeter& meter, const Window& window) {
  // Each axis in turn splits the runs so far by its taps and, unless it is the last, by its outputs.
  std::vector<WindowRun> runs{{0, 0, 0, 1, 1}};
  for (const WindowAxis& axis : window) {
    const bool is_last = &axis == &window.back();
    std::vector<WindowRun> finer;
    for (const WindowRun& outer : runs) {
      for (int64_t tap = 0; tap < axis.kernel; ++tap) {
        const IndexRange outputs = axis.outputs_inside(tap);
        meter.add(is_last ? 0 : outputs.size());
        const int64_t count = is_last ? outputs.size() : 1;
        for (int64_t output = outputs.begin; output < outputs.end; output += count) {
          finer.push_back({outer.tap * axis.kernel + tap, outer.output * axis.output + output,
                           outer.input * axis.input + axis.position(output, tap), axis.stride, count});
        }
      }
    }
    runs = std::move(finer);
  }
  return runs;
}

}  // namespace treadle
