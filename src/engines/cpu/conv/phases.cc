#include "engines/cpu/conv/phases.h"

#include <numeric>

namespace treadle::cpu {
namespace {

AxisPhase direct_phase(const WindowAxis& axis, WindowKind kind) {
  const int64_t reach = (axis.output - 1) * axis.stride;
  const IndexRange taps = kind == WindowKind::direct ? steps_inside(axis.position(axis.output - 1, 0), axis.dilation,
                                                                    axis.kernel, axis.input + reach)
                                                     : IndexRange{0, axis.kernel};
  return {.outputs = axis.output,
          .first_output = 0,
          .output_step = 1,
          .input_step = axis.stride,
          .taps = taps.size(),
          .first_tap = taps.begin,
          .tap_step = 1,
          .first_read = axis.position(0, taps.begin),
          .read_step = axis.dilation};
}

// The first output after `start` at which a tap enters or leaves the image.
int64_t end_of_region(const WindowAxis& axis, int64_t start) {
  int64_t end = axis.output;
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const IndexRange inside = axis.outputs_inside(tap);
    for (const int64_t edge : {inside.begin, inside.end}) end = edge > start ? std::min(end, edge) : end;
  }
  return end;
}

int64_t count_regions(const WindowAxis& axis) {
  int64_t count = 0;
  for (int64_t start = 0; start < axis.output; start = end_of_region(axis, start)) ++count;
  return count;
}

AxisPhase region_phase(const WindowAxis& axis, int64_t index) {
  int64_t start = 0;
  for (; index > 0; --index) start = end_of_region(axis, start);
  const IndexRange taps = axis.taps_inside(start);
  return {.outputs = end_of_region(axis, start) - start,
          .first_output = start,
          .output_step = 1,
          .input_step = axis.stride,
          .taps = taps.size(),
          .first_tap = taps.begin,
          .tap_step = 1,
          .first_read = axis.position(start, taps.begin),
          .read_step = axis.dilation};
}

// Here `axis.input` is the size of the output. A tap takes part if it lands on this phase's outputs.
AxisPhase transposed_phase(const WindowAxis& axis, int64_t index) {
  const auto distance = [&](int64_t tap) { return index - axis.position(0, tap); };
  const int64_t tap_step = axis.stride / std::gcd(axis.stride, axis.dilation);
  int64_t first_tap = 0;
  while (first_tap < axis.kernel && distance(first_tap) % axis.stride != 0) ++first_tap;
  return {.outputs = divide_up(axis.input - index, axis.stride),
          .first_output = index,
          .output_step = axis.stride,
          .input_step = 1,
          .taps = divide_up(axis.kernel - first_tap, tap_step),
          .first_tap = first_tap,
          .tap_step = tap_step,
          .first_read = distance(first_tap) / axis.stride,
          .read_step = -tap_step * axis.dilation / axis.stride};
}

}  // namespace

bool ConvolutionSizes::reaches_outside(const Region& region) const {
  for (size_t axis = 0; axis < max_spatial_axes; ++axis) {
    if (region[axis].begin < 0 || region[axis].end > input[axis]) return true;
  }
  return false;
}

int64_t ConvolutionSizes::elements_of(const Region& region) const {
  int64_t count = batch * channels;
  for (const IndexRange& range : region) count = saturating_multiply(count, range.size());
  return std::min(count, int64_t{1} << 56);
}

WindowKind choose_direct_kind(const WindowAxes& axes, double copy_taps) {
  constexpr int64_t max_kernel = 7;
  constexpr int64_t max_regions = 81;
  constexpr double max_share = 0.85;
  // This is the share of the taps that meet the image.
  double inside = 1;
  for (const WindowAxis& axis : axes) {
    if (axis.kernel > max_kernel || axis.output == 0) return WindowKind::direct;
    int64_t reads = 0;
    for (int64_t tap = 0; tap < axis.kernel; ++tap) reads += axis.outputs_inside(tap).size();
    inside *= static_cast<double>(reads) / static_cast<double>(axis.output * axis.kernel);
  }
  if (inside >= (copy_taps > 0 ? 1 : max_share)) return WindowKind::direct;
  const Extents counts{count_regions(axes[0]), count_regions(axes[1]), count_regions(axes[2])};
  if (counts[0] * counts[1] * counts[2] > max_regions) return WindowKind::direct;
  // The batch does not count, since a row's bits must not depend on it.
  const auto cost_of = [](const AxisPhase& z, const AxisPhase& y, const AxisPhase& x) {
    return static_cast<double>(std::max(z.outputs * y.outputs * x.outputs, weight_read_work) * z.taps * y.taps *
                               x.taps);
  };
  double cost = 0;
  for (int64_t index = 0; index < counts[0] * counts[1] * counts[2]; ++index) {
    cost += cost_of(region_phase(axes[0], index / counts[2] / counts[1]),
                    region_phase(axes[1], index / counts[2] % counts[1]), region_phase(axes[2], index % counts[2]));
  }
  const auto whole = [&](size_t axis) { return direct_phase(axes[axis], WindowKind::direct); };
  const double whole_cost = cost_of(whole(0), whole(1), whole(2));
  // Each region reads the weights again.
  const auto reading = static_cast<double>(counts[0] * counts[1] * counts[2] * weight_read_work * axes[0].kernel *
                                           axes[1].kernel * axes[2].kernel);
  const double copying = copy_taps * static_cast<double>(axes[0].input) * static_cast<double>(axes[1].input) *
                         static_cast<double>(axes[2].input);
  return cost < max_share * whole_cost || cost + reading < whole_cost + copying ? WindowKind::direct_by_regions
                                                                                : WindowKind::direct;
}

bool may_read_padding(const Node& node, const WindowSettings& settings) {
  const Type& weights = node.input(layer_input::weights)->type;
  for (int64_t axis = 0; axis + 2 < weights.rank(); ++axis) {
    if (weights.dim(axis + 2) != 1 || settings.pad_begin(axis) != 0 || settings.pad_end(axis) != 0) return true;
  }
  return false;
}

Dim bound_read_pixels(const Node& node, const WindowSettings& settings, bool is_transposed) {
  const Type& output = node.output()->type;
  Dim pixels = output.dim(0);
  for (int64_t axis = 0; axis + 2 < output.rank(); ++axis) {
    const Dim reach = (node.input(1)->type.dim(axis + 2) - 1) * settings.dilation(axis);
    const Dim outputs = output.dim(axis + 2);
    const int64_t stride = settings.stride(axis);
    pixels = pixels * (is_transposed ? floor_div(outputs + reach, stride) + 1 : outputs * stride + reach);
  }
  return pixels;
}

PhasePlanner::PhasePlanner(const WindowAxes& axes, WindowKind kind, int64_t batch, int64_t channels, int64_t filters,
                           int64_t groups)
    : axes_(axes), kind_(kind), sizes_{batch, channels, filters, groups, {}, {}, {}} {
  for (size_t axis = 0; axis < max_spatial_axes; ++axis) {
    sizes_.input[axis] = axes[axis].input;
    sizes_.output[axis] = axes[axis].output;
    sizes_.kernel[axis] = axes[axis].kernel;
  }
  if (kind == WindowKind::transposed) std::swap(sizes_.input, sizes_.output);
}

int64_t PhasePlanner::axis_phase_count(size_t axis) const {
  if (kind_ == WindowKind::direct_by_regions) return count_regions(axes_[axis]);
  return kind_ == WindowKind::transposed ? std::min(axes_[axis].stride, sizes_.output[axis]) : 1;
}

AxisPhase PhasePlanner::axis_phase(size_t axis, int64_t index) const {
  if (kind_ == WindowKind::direct_by_regions) return region_phase(axes_[axis], index);
  return kind_ == WindowKind::transposed ? transposed_phase(axes_[axis], index) : direct_phase(axes_[axis], kind_);
}

Region PhasePlanner::read_region() const {
  Region region;
  for (size_t axis = 0; axis < max_spatial_axes; ++axis) {
    IndexRange& range = region[axis];
    for (int64_t index = 0; index < axis_phase_count(axis); ++index) {
      const AxisPhase phase = axis_phase(axis, index);
      if (phase.taps == 0) continue;
      const int64_t last_read = phase.first_read + (phase.taps - 1) * phase.read_step;
      const int64_t begin = std::min(phase.first_read, last_read);
      const int64_t end = std::max(phase.first_read, last_read) + (phase.outputs - 1) * phase.input_step + 1;
      range = range.size() == 0 ? IndexRange{begin, end}
                                : IndexRange{std::min(range.begin, begin), std::max(range.end, end)};
    }
  }
  return region;
}

void PhasePlanner::plan(const Region& stored, Phase* phases, Run* runs, int64_t input_pitch,
                        int64_t output_pitch) const {
  const int64_t group_channels = sizes_.channels / sizes_.groups;
  int64_t run_count = 0;
  for (int64_t index = 0; index < phase_count(); ++index) {
    Phase& phase = phases[index];
    phase = {.row_axes = {},
             .output_offset = 0,
             .first_run = run_count,
             .run_count = 0,
             .run_length = group_channels,
             .first_row = 0};
    std::array<AxisPhase, max_spatial_axes> along{};
    Extents input_strides{};
    int64_t input_stride = input_pitch != 0 ? input_pitch : sizes_.channels;
    int64_t output_stride = output_pitch != 0 ? output_pitch : sizes_.filters;
    int64_t rest = index;
    for (size_t axis = max_spatial_axes; axis-- > 0; rest /= axis_phase_count(axis)) {
      along[axis] = axis_phase(axis, rest % axis_phase_count(axis));
      phase.row_axes[axis + 1] = {along[axis].outputs, along[axis].input_step * input_stride,
                                  along[axis].output_step * output_stride};
      phase.output_offset += along[axis].first_output * output_stride;
      input_strides[axis] = input_stride;
      input_stride *= stored[axis].size();
      output_stride *= sizes_.output[axis];
    }
    phase.row_axes[0] = {sizes_.batch, input_stride, output_stride};
    phase.first_row = along[1].first_output;

    // Neighbouring taps along the last axis are contiguous in both the image and the weights.
    AxisPhase& last = along.back();
    if (sizes_.groups == 1 && input_pitch == 0 && last.read_step == 1 && last.taps > 0)
      phase.run_length *= std::exchange(last.taps, 1);
    phase.run_count = along[0].taps * along[1].taps * last.taps;
    for (int64_t run = 0; run < phase.run_count; ++run) {
      const Extents steps{run / last.taps / along[1].taps, run / last.taps % along[1].taps, run % last.taps};
      int64_t offset = 0;
      int64_t tap = 0;
      for (size_t axis = 0; axis < max_spatial_axes; ++axis) {
        offset +=
            (along[axis].first_read + steps[axis] * along[axis].read_step - stored[axis].begin) * input_strides[axis];
        tap = tap * sizes_.kernel[axis] + along[axis].first_tap + steps[axis] * along[axis].tap_step;
      }
      runs[run_count++] = {offset, tap * group_channels};
    }
  }
}

}  // namespace treadle::cpu
