// Shares the results of a plain reduction among threads.
#include "engines/cpu/reduce/plain_reductions.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "engines/cpu/kernel_table.h"

namespace treadle::cpu {
namespace {

class PlainReductionKernel : public Kernel {
 public:
  PlainReductionKernel(const Node& node, InstructionSet set)
      : reduce_(find_plain_reduction(set, node.op(), node.input(0)->type.dtype).reduce) {}

  void launch(Launch& launch) const override {
    const TensorView input = launch.input(0);
    const TensorView output = launch.output(0);
    if (input.size() == 0) return launch.node().definition().reference(launch);
    const AxisSet axes = reduced_axes(launch.attributes(), read_integers(launch.input(1)), input.rank());
    const ReductionNest nest = nest_reduction(*launch.node().input(0), input.shape, axes);
    ReductionNest kept;
    ReductionNest reduced;
    for (const ReductionAxis& axis : nest) (axis.is_reduced() ? reduced : kept).push_back(axis);
    const int64_t count = input.size() / output.size();
    // The innermost kept axis is walked in strips. Long rows are shared out singly.
    const ReductionAxis walked = kept.back();
    const int64_t row_stride = nest.back().is_reduced() ? walked.source : 0;
    const int64_t strip =
        row_stride == 0 ? reduction_strip : std::min(divide_up(min_row_piece, count), reduction_strip);
    kept.back() = {divide_up(walked.size, strip), strip * walked.source, strip};
    int64_t units = 1;
    for (const ReductionAxis& axis : kept) units *= axis.size;
    launch.threads().run_ranges(
        units, divide_up(min_row_piece * units, input.size()), [&](int64_t begin, int64_t end, int /*thread*/) {
          for (int64_t unit = begin; unit < end; ++unit) {
            const int64_t results = std::min(strip, walked.size - unit % kept.back().size * strip);
            PlainReduction job{input.data, output, reduced, count, 0, 0, results, row_stride};
            int64_t rest = unit;
            for (size_t axis = kept.size(); axis-- > 0;) {
              const int64_t index = axis > 0 ? rest % kept[axis].size : rest;
              job.first_input += index * kept[axis].source;
              job.first_output += index * kept[axis].target;
              if (axis > 0) rest /= kept[axis].size;
            }
            reduce_(job);
          }
        });
  }

 private:
  void (*reduce_)(const PlainReduction&);
};

}  // namespace

const PlainReductionEntry& find_plain_reduction(InstructionSet set, std::string_view op, DType dtype) {
  return *std::ranges::find_if(
      plain_reductions(set), [&](const PlainReductionEntry& entry) { return entry.op == op && entry.dtype == dtype; });
}

void add_plain_reduction_kernels(KernelTable& table) {
  for (const PlainReductionEntry& entry : plain_reductions(InstructionSet::baseline))
    table.push_back({std::string(entry.op), entry.dtype, check_plain_formats, build_kernel<PlainReductionKernel>});
}

}  // namespace treadle::cpu
