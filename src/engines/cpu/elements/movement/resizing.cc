// Nearest and linear Resize of any axes, in any order of storage.
#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "engines/cpu/elements/families.h"
#include "engines/cpu/elements/movement/copier.h"
#include "engines/cpu/elements/movement/interpolation.h"
#include "engines/cpu/elements/strides.h"
#include "ops/neural/resize_sampling.h"

namespace treadle::cpu {
namespace {

struct ResizeArgs {
  const void* input;
  void* output;
  std::byte* workspace;
};

struct SampledAxis {
  ResizeAxis geometry;
  // Of the input.
  int64_t stride = 0;
  // For each output, in the workspace; null along an axis that does not change. Which one is set follows the mode.
  int64_t* offsets = nullptr;
  LinearTap* taps = nullptr;
};

// The output is rows of runs. The last axis that changes counts a row's runs; those stored after it make up a run.
struct ResizeNest {
  InlineVector<SampledAxis> outer;
  SampledAxis columns;
  int64_t rows = 1;
  int64_t length = 1;
};

class ResizeKernel : public Kernel {
 public:
  ResizeKernel(const Node& node, InstructionSet set)
      : settings_(node.attributes), copier_(node, set), interpolate_(row_interpolation_for(set)) {
    for (const Dim size : node.output()->type.shape) table_bound_ = table_bound_ + size * sizeof(LinearTap);
  }

  std::string args_format() const override { return "{i0}{o0}{ws0}"; }
  WorkspaceBound workspace_bound() const override { return {.shared = table_bound_}; }

  void tile(Tiling& tiling) const override {
    size_t entries = 0;
    for (const int64_t size : tiling.output(0).shape) entries += size;
    tiling.set_workspace(entries * sizeof(LinearTap));
  }

  // The scales are data, so the tables are made here.
  void launch(Launch& launch) const override {
    const auto& args = launch.args<ResizeArgs>();
    const ResizeNest nest = plan(launch, args.workspace);
    const int64_t width = nest.columns.geometry.output * nest.length;
    const int64_t grain = divide_up(copy_grain, width * copier_.element_size());
    launch.threads().run_ranges(nest.rows, grain, [&](int64_t begin, int64_t end, int) {
      if (settings_.mode == ResizeMode::nearest) return pick_rows(args, nest, begin, end);
      for (int64_t row = begin; row < end; ++row) {
        blend_row(static_cast<const float*>(args.input), nest, row, static_cast<float*>(args.output) + row * width);
      }
    });
  }

 private:
  ResizeNest plan(const Launch& launch, std::byte* workspace) const {
    const TensorView input = launch.input(0);
    const StorageFormat& format = launch.node().output()->format;
    const ResizeAxes axes = settings_.place(input.shape, launch.input(1), launch.input(2), launch.input(3));
    const Shape strides = strides_in(launch.node().input(0)->format, input.shape);
    ResizeNest nest;
    for (int64_t position = 0; position < input.rank(); ++position) {
      const int64_t axis = axis_stored_at(format, position);
      nest.outer.push_back({axes[axis], strides[axis]});
    }
    for (; nest.outer.size() > 1 && nest.outer.back().geometry.is_unchanged(); nest.outer.pop_back()) {
      nest.length *= nest.outer.back().geometry.output;
    }
    nest.columns = nest.outer.back();
    nest.outer.pop_back();
    workspace = write_table(nest.columns, workspace);
    for (SampledAxis& axis : nest.outer) {
      nest.rows *= axis.geometry.output;
      if (!axis.geometry.is_unchanged()) workspace = write_table(axis, workspace);
    }
    return nest;
  }

  // Returns the end of the table.
  std::byte* write_table(SampledAxis& axis, std::byte* workspace) const {
    const ResizeAxis& geometry = axis.geometry;
    const bool is_nearest = settings_.mode == ResizeMode::nearest;
    if (is_nearest) {
      axis.offsets = reinterpret_cast<int64_t*>(workspace);
    } else {
      axis.taps = reinterpret_cast<LinearTap*>(workspace);
    }
    for (int64_t output = 0; output < geometry.output; ++output) {
      int64_t indices[2] = {output, output};
      double weights[2] = {1, 0};
      if (!geometry.is_unchanged()) settings_.taps(geometry, settings_.source(geometry, output), indices, weights);
      if (is_nearest) {
        axis.offsets[output] = indices[0] * axis.stride;
        continue;
      }
      // An infinite neighbour without weight must not make a NaN, so the other tap is read twice instead.
      const int kept = weights[0] == 0 ? 1 : 0;
      if (weights[1 - kept] == 0) {
        indices[1 - kept] = indices[kept];
        weights[0] = weights[1] = weights[kept] / 2;
      }
      axis.taps[output] = {{indices[0] * axis.stride, indices[1] * axis.stride},
                           {static_cast<float>(weights[0]), static_cast<float>(weights[1])}};
    }
    return workspace + geometry.output * sizeof(LinearTap);
  }

  void pick_rows(const ResizeArgs& args, const ResizeNest& nest, int64_t begin, int64_t end) const {
    const std::span<const int64_t> columns(nest.columns.offsets, nest.columns.geometry.output);
    const int64_t width = nest.columns.geometry.output * nest.length;
    int64_t previous = -1;
    for (int64_t row = begin; row < end; ++row) {
      int64_t offset = 0;
      int64_t rest = row;
      for (const SampledAxis* axis = nest.outer.end(); axis-- != nest.outer.begin(); rest /= axis->geometry.output) {
        const int64_t output = rest % axis->geometry.output;
        offset += axis->offsets != nullptr ? axis->offsets[output] : output * axis->stride;
      }
      std::byte* target = copier_.at(args.output, row * width);
      if (std::exchange(previous, offset) == offset) {
        std::memcpy(target, copier_.at(target, -width), width * copier_.element_size());
      } else {
        copier_.gather_runs(copier_.at(args.input, offset), columns, nest.length, target);
      }
    }
  }

  void blend_row(const float* input, const ResizeNest& nest, int64_t row, float* target) const {
    InlineVector<LinearTap> taps;
    for (const SampledAxis* axis = nest.outer.end(); axis-- != nest.outer.begin(); row /= axis->geometry.output) {
      const int64_t output = row % axis->geometry.output;
      if (axis->taps != nullptr) {
        taps.push_back(axis->taps[output]);
      } else {
        input += output * axis->stride;
      }
    }
    if (taps.empty()) taps.push_back({{0, 0}, {0.5F, 0.5F}});
    // One call blends along the first of these axes. Each further one doubles the calls.
    const std::span<const LinearTap> columns(nest.columns.taps, nest.columns.geometry.output);
    for (int64_t corner = 0; corner < int64_t{1} << (taps.size() - 1); ++corner) {
      LinearTap rows = taps.front();
      const float* source = input;
      for (size_t axis = 1; axis < taps.size(); ++axis) {
        const int64_t side = (corner >> (axis - 1)) & 1;
        source += taps[axis].offsets[side];
        for (float& weight : rows.weights) weight *= taps[axis].weights[side];
      }
      interpolate_(source, rows, columns, nest.length, corner > 0, target);
    }
  }

  ResizeSettings settings_;
  Copier copier_;
  RowInterpolation* interpolate_;
  Dim table_bound_ = 0;
};

Verdict check_resize(const Node& node) {
  const ResizeSettings settings(node.attributes);
  const bool is_linear = settings.mode == ResizeMode::linear && node.output()->type.dtype == DType::float32;
  if ((settings.mode != ResizeMode::nearest && !is_linear) || settings.antialias ||
      settings.coordinates == CoordinateMode::tf_crop_and_resize) {
    return Verdict::no("only nearest and float32 linear resizing, without cropping or antialiasing");
  }
  if (!node.output()->type.has_rank) return Verdict::no("the rank is unknown");
  if (node.input(0)->format != node.output()->format) return Verdict::no("input and output differ in storage format");
  return check_permuted_formats(node);
}

}  // namespace

void add_resizing_kernels(KernelTable& table) {
  table.push_back({"Resize", dtypes::convertible, check_resize, build_kernel<ResizeKernel>});
}

}  // namespace treadle::cpu
