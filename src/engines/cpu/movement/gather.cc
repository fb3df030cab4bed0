// Gather: rows of a table, picked by indices that are checked on the way.
#include <algorithm>

#include "base/arithmetic.h"
#include "engines/cpu/gemm/micro_kernel.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/movement/copier.h"
#include "ops/tensor/arguments.h"
#include "treadle/extend/strides.h"

namespace treadle::cpu {
namespace {

// The data is [outer, extent, length] and the output [outer, picks, length].
struct GatherTiling {
  int64_t outer;
  int64_t extent;
  int64_t picks;
  int64_t length;
};

struct GatherArgs {
  const void* data;
  const void* indices;
  void* output;
  const GatherTiling* tiling;
};

class GatherKernel : public Kernel {
 public:
  GatherKernel(const Node& node, InstructionSet set)
      : copier_(node, set),
        axis_(node.attributes.integer("axis")),
        has_wide_indices_(node.input(1)->type.dtype == DType::int64),
        is_in_panels_(node.input(0)->format.block_axis >= 0) {}

  std::string args_format() const override { return "{i0}{i1}{o0}{t}"; }

  void tile(Tiling& tiling) const override {
    const TensorView data = tiling.input(0);
    const int64_t axis = from_front(axis_, data.rank());
    auto& plan = tiling.parameters<GatherTiling>() = {1, data.dim(axis), tiling.input(1).size(), 1};
    int64_t* sizes = &plan.outer;
    for (int64_t position = 0; position < data.rank(); ++position) {
      const int64_t stored = axis_stored_at(tiling.node().input(0)->format, position);
      if (stored == axis) {
        sizes = &plan.length;
      } else {
        *sizes *= data.dim(stored);
      }
    }
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<GatherArgs>();
    const auto& [outer, extent, picks, length] = *args.tiling;
    // Even a short run may cost a cache line, and finding it takes as long as copying 16 bytes.
    const int64_t run_bytes = 16 + length * copier_.element_size();
    if (outer > picks) {
      launch.threads().run_ranges(
          outer, divide_up(copy_grain, picks * run_bytes),
          [&](int64_t begin, int64_t end, int) { gather(args, begin, end, 0, args.tiling->picks); });
    } else {
      launch.threads().run_ranges(
          picks, divide_up(copy_grain, outer * run_bytes),
          [&](int64_t begin, int64_t end, int) { gather(args, 0, args.tiling->outer, begin, end); });
    }
  }

 private:
  void gather(const GatherArgs& args, int64_t first_table, int64_t last_table, int64_t begin, int64_t end) const {
    const auto [outer, extent, picks, length] = *args.tiling;
    constexpr int64_t batch = 256;
    int64_t offsets[batch];
    for (int64_t first = begin; first < end; first += batch) {
      const int64_t count = std::min(batch, end - first);
      for (int64_t pick = 0; pick < count; ++pick) {
        const int64_t index = has_wide_indices_ ? static_cast<const int64_t*>(args.indices)[first + pick]
                                                : static_cast<const int32_t*>(args.indices)[first + pick];
        offsets[pick] = (index >= 0 && index < extent ? index : checked_index(index, extent)) * length;
      }
      if (is_in_panels_) {
        gather_from_panels(args, first, std::span(offsets, count));
        continue;
      }
      if (count < min_picks_of_a_call && last_table - first_table > count) {
        gather_columns(args, first_table, last_table, first, std::span(offsets, count));
        continue;
      }
      for (int64_t table = first_table; table < last_table; ++table) {
        copier_.gather_runs(copier_.at(args.data, table * extent * length), std::span(offsets, count), length,
                            copier_.at(args.output, (table * picks + first) * length));
      }
    }
  }

  // A row of the table is a column of its panel.
  void gather_from_panels(const GatherArgs& args, int64_t pick, std::span<const int64_t> offsets) const {
    const int64_t length = args.tiling->length;
    for (const int64_t offset : offsets) {
      const int64_t column = offset / length % panel_width;
      copier_.copy_plane({}, {length, panel_width, 1}, copier_.at(args.data, offset - column * length + column),
                         copier_.at(args.output, pick++ * length));
    }
  }

  // Takes each of a few picks from a block of tables at once, which stays in the first-level cache for the next pick.
  void gather_columns(const GatherArgs& args, int64_t first_table, int64_t last_table, int64_t first_pick,
                      std::span<const int64_t> offsets) const {
    const auto [outer, extent, picks, length] = *args.tiling;
    const int64_t block = picks == 1 ? outer : divide_up(copy_grain / 4, picks * length * copier_.element_size());
    for (int64_t table = first_table; table < last_table; table += block) {
      const CopyAxis tables{std::min(block, last_table - table), extent * length, picks * length};
      for (int64_t pick = 0; pick < std::ssize(offsets); ++pick) {
        copier_.copy_plane(tables, {length, 1, 1}, copier_.at(args.data, table * extent * length + offsets[pick]),
                           copier_.at(args.output, (table * picks + first_pick + pick) * length));
      }
    }
  }

  // Fewer than this do not pay for a call for each table.
  static constexpr int64_t min_picks_of_a_call = 8;

  Copier copier_;
  int64_t axis_;
  bool has_wide_indices_;
  bool is_in_panels_;
};

Verdict check_gather(const Node& node) {
  const Value& data = *node.input(0);
  const Value& output = *node.output();
  if (!node.input(1)->format.is_plain()) return Verdict::no("needs plain indices");
  const bool is_table = data.type.rank() == 2 && node.attributes.integer("axis") == 0 && output.format.is_plain();
  if (is_table && data.format == StorageFormat{.block_axis = 0, .block = panel_width}) return Verdict::yes();
  const bool keeps_axes = node.input(1)->type.rank() == 1 && data.format == output.format;
  return keeps_axes ? check_permuted_formats(node) : check_plain_formats(node);
}

}  // namespace

void add_gather_kernels(KernelTable& table) {
  table.push_back({"Gather", dtypes::convertible, check_gather, build_kernel<GatherKernel>});
}

}  // namespace treadle::cpu
