// Concat and Split: one whole and its parts, all stored in the same order of axes.
#include <algorithm>
#include <string>

#include "base/arithmetic.h"
#include "engine_interface/strided_views.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/movement/copier.h"
#include "engines/cpu/part.h"
#include "ops/tensor/arguments.h"
#include "treadle/extend/strides.h"

namespace treadle::cpu {
namespace {

// Each operand is a matrix whose rows are the axes stored before the joined one.
struct JoinTiling {
  struct Rows {
    int64_t width;
    int64_t pitch;
  };

  int64_t rows;
  Rows whole;

  // This array follows the struct in memory.
  const Rows* parts() const { return reinterpret_cast<const Rows*>(this + 1); }
  Rows* parts() { return reinterpret_cast<Rows*>(this + 1); }
};

struct JoinArgs {
  const JoinTiling* tiling;
  void* whole;

  // This array follows the struct in memory.
  void* const* parts() const { return reinterpret_cast<void* const*>(this + 1); }
};

class JoinKernel : public Kernel, public ViewTaker {
 public:
  JoinKernel(const Node& node, InstructionSet set)
      : copier_(node, set),
        axis_(node.attributes.integer("axis")),
        splits_(node.op() == "Split"),
        part_count_((splits_ ? node.outputs() : node.inputs()).size()) {}

  std::string args_format() const override { return splits_ ? "{t}{i0}{o0*}" : "{t}{o0}{i0*}"; }

  bool takes(const Node& node, const Pitches& /*pitches*/) const override {
    const Value& output = *node.output();
    const int64_t rank = output.type.rank();
    return output.type.has_rank && from_front(axis_, rank) == axis_stored_at(output.format, rank - 1);
  }

  void tile(Tiling& tiling) const override {
    const TensorView whole = splits_ ? tiling.input(0) : tiling.output(0);
    const StorageFormat& format = tiling.node().output()->format;
    const int64_t axis = from_front(axis_, whole.rank());
    auto& plan = tiling.parameters<JoinTiling>(part_count_ * sizeof(JoinTiling::Rows));
    plan.rows = 1;
    for (int64_t position = 0; axis_stored_at(format, position) != axis; ++position) {
      plan.rows *= whole.dim(axis_stored_at(format, position));
    }
    const Pitches& pitches = pitches_of(tiling);
    const auto rows_of = [&](bool is_output, size_t index) {
      const int64_t width = (is_output ? tiling.output(index) : tiling.input(index)).size() / plan.rows;
      return JoinTiling::Rows{width, is_output ? pitches.output(index, width) : pitches.input(index, width)};
    };
    plan.whole = rows_of(!splits_, 0);
    for (size_t part = 0; part < part_count_; ++part) plan.parts()[part] = rows_of(splits_, part);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<JoinArgs>();
    if (are_all_in_place(args)) return;
    const int64_t rows = args.tiling->rows;
    const int64_t row_bytes = args.tiling->whole.width * copier_.element_size();
    if (row_bytes >= copy_grain && rows < int64_t{4} * launch.threads().count()) {
      launch.threads().run_ranges(rows * args.tiling->whole.width, copy_grain / copier_.element_size(),
                                  [&](int64_t begin, int64_t end, int) { copy_stretch(args, begin, end); });
      return;
    }
    // All parts of a block of rows are copied together, so that the whole passes through the cache once.
    const int64_t block = rows == 1 ? 1 : divide_up(copy_grain / 4, row_bytes);
    launch.threads().run_ranges(rows, 4 * block, [&](int64_t begin, int64_t end, int) {
      for (int64_t first = begin; first < end; first += block)
        copy_rectangle(args, {first, std::min(first + block, end)}, {0, args.tiling->whole.width});
    });
  }

 private:
  // A part may be a view of the whole, or its producer may have written it straight there.
  bool is_in_place(const JoinArgs& args, size_t index, int64_t start) const {
    const JoinTiling& plan = *args.tiling;
    return args.parts()[index] == copier_.at(args.whole, start) &&
           (plan.rows == 1 || plan.parts()[index].pitch == plan.whole.pitch);
  }

  bool are_all_in_place(const JoinArgs& args) const {
    int64_t start = 0;
    for (size_t index = 0; index < part_count_; start += args.tiling->parts()[index++].width) {
      if (!is_in_place(args, index, start)) return false;
    }
    return true;
  }

  // Copies these elements of the whole.
  void copy_stretch(const JoinArgs& args, int64_t begin, int64_t end) const {
    const int64_t width = args.tiling->whole.width;
    for (int64_t row = begin / width; row * width < end; ++row)
      copy_rectangle(args, {row, row + 1},
                     {std::max<int64_t>(begin - row * width, 0), std::min(end - row * width, width)});
  }

  void copy_rectangle(const JoinArgs& args, Part rows, Part columns) const {
    const JoinTiling& plan = *args.tiling;
    int64_t start = 0;
    for (size_t index = 0; start < columns.end; start += plan.parts()[index++].width) {
      const auto [width, pitch] = plan.parts()[index];
      const int64_t first = std::max(start, columns.begin);
      const CopyAxis across{std::min(start + width, columns.end) - first, 1, 1};
      if (across.size <= 0 || is_in_place(args, index, start)) continue;
      std::byte* whole = copier_.at(args.whole, rows.begin * plan.whole.pitch + first);
      std::byte* part = copier_.at(args.parts()[index], rows.begin * pitch + first - start);
      splits_ ? copier_.copy_plane({rows.size(), plan.whole.pitch, pitch}, across, whole, part)
              : copier_.copy_plane({rows.size(), pitch, plan.whole.pitch}, across, part, whole);
    }
  }

  Copier copier_;
  int64_t axis_;
  bool splits_;
  size_t part_count_;
};

Verdict check_join(const Node& node) {
  const auto differs = [&](const Value* value) { return value->format != node.output()->format; };
  const bool splits = node.op() == "Split";
  if (differs(node.input(0)) || std::ranges::any_of(splits ? node.outputs() : node.inputs(), differs)) {
    return Verdict::no("needs the whole and its parts in one storage format");
  }
  return check_permuted_formats(node);
}

}  // namespace

void add_concat_split_kernels(KernelTable& table) {
  for (const char* op : {"Concat", "Split"}) {
    table.push_back({op, dtypes::convertible, check_join, build_kernel<JoinKernel>});
  }
}

}  // namespace treadle::cpu
