// Convolution of float32 in which each lane is a filter: depthwise, or with narrow groups.
#include <bit>
#include <utility>

#include "engines/cpu/conv/depthwise.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/conv/simd/float_depthwise.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/gemm/simd/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// The filters that a vector holds.
template <bool IsMasked>
class FilterLanes {
 public:
  HWY_INLINE explicit FilterLanes(int64_t filters) : count_(std::min(filters, float_lanes)) {}

  HWY_INLINE Vector load(const float* source) const {
    return IsMasked ? load_partial(Floats(), source, count_) : hn::LoadU(Floats(), source);
  }
  HWY_INLINE void store(Vector x, float* target) const {
    IsMasked ? store_partial(x, Floats(), target, count_) : hn::StoreU(x, Floats(), target);
  }

 private:
  size_t count_;
};

// How a lane finds its input: it has a channel of its own, all lanes are of one group, or there are several groups.
enum class Source : uint8_t { own, shared, shuffled };

// Reads, for each filter of a vector, one channel of its group.
template <Source Kind, bool IsMasked>
class GroupReader {
 public:
  HWY_INLINE GroupReader(const SlidingWindow& job, int64_t filter)
      : count_(Kind == Source::own ? 1 : job.group_channels),
        first_(Kind == Source::own ? filter : (filter >> shift_of(job)) * count_),
        lanes_((Kind == Source::own ? job.channels : (job.channels >> shift_of(job)) * count_) - first_),
        starts_(hn::Mul(hn::ShiftRightSame(hn::Iota(Words(), 0), shift_of(job)),
                        hn::Set(Words(), static_cast<int32_t>(count_)))) {}

  HWY_INLINE int64_t channel_count() const { return Kind == Source::own ? 1 : count_; }

  // Gives a function from a pixel's offset to the lanes' inputs.
  HWY_INLINE auto for_channel(const float* image, int64_t channel) const {
    const float* first = image + first_ + (Kind == Source::shared ? channel : 0);
    if constexpr (Kind == Source::shuffled) {
      const auto places =
          hn::IndicesFromVec(Floats(), hn::Add(starts_, hn::Set(Words(), static_cast<int32_t>(channel))));
      return [=, lanes = lanes_](int64_t offset)
                 HWY_ATTR { return hn::TableLookupLanes(lanes.load(first + offset), places); };
    } else {
      return [=, lanes = lanes_](int64_t offset) HWY_ATTR {
        return Kind == Source::own ? lanes.load(first + offset) : hn::Set(Floats(), first[offset]);
      };
    }
  }

 private:
  static HWY_INLINE int shift_of(const SlidingWindow& job) {
    return std::countr_zero(static_cast<uint64_t>(job.group_filters));
  }

  int64_t count_;
  int64_t first_;
  FilterLanes<IsMasked> lanes_;
  WordVector starts_;
};

// Pixels that lie `step` apart from `offset` on, with a bit for each that is inside the image.
struct PixelRow {
  int64_t offset;
  int64_t step;
  uint32_t inside;
};

// Adds the products of `Taps` neighbouring taps. The pixels with a bit in `Known` are inside, and need no branch. The
// outputs are a pack, so that each sum is a variable of its own.
template <int Taps, int Stride, uint32_t Known, class Reader, int... Output>
HWY_INLINE void add_taps(const float* image, const Reader& reader, PixelRow row, const float* weights,
                         Vector (&sums)[depthwise_group], std::integer_sequence<int, Output...> /*outputs*/) {
  const int64_t channels = reader.channel_count();
  for (int64_t channel = 0; channel < channels; ++channel, weights += panel_width) {
    const auto read = reader.for_channel(image, channel);
    Vector factors[Taps];
#pragma GCC unroll 7
    for (int tap = 0; tap < Taps; ++tap) factors[tap] = hn::LoadU(Floats(), weights + tap * channels * panel_width);
    int64_t offset = row.offset;
    uint32_t inside = row.inside;
    keep_in_register(inside);
#pragma GCC unroll 32
    for (int pixel = 0; pixel < (depthwise_group - 1) * Stride + Taps; ++pixel) {
      if ((Known >> pixel & 1) != 0 || HWY_LIKELY((inside >> pixel & 1) != 0)) {
        const Vector x = read(offset);
        const auto add = [&](int tap, Vector& sum) HWY_ATTR __attribute__((always_inline)) {
          if (tap >= 0 && tap < Taps) add_product(x, factors[tap], sum);
        };
        (add(pixel - Output * Stride, sums[Output]), ...);
      }
      offset += row.step;
      keep_in_register(offset);
    }
  }
}

// Calls `add(pixels, tap, count)` for the taps of any window that some output of the group has inside the image. Where
// neighbouring outputs share their pixels, the count is `Joined` for as long as so many taps are left, and else it
// is 1.
template <int Joined, class Add>
HWY_INLINE void for_each_tap(const SlidingWindow& job, const OutputGroup& group, const Add& add) {
  const auto& [depth, height, width] = job.axes;
  const int64_t plane = group.row / height.output;
  const int64_t image = plane / depth.output;
  const int64_t step = width.stride * (group.output_step / job.output_pitch);
  const IndexRange plane_taps = depth.taps_inside(plane - image * depth.output);
  const IndexRange taps = steps_inside(width.position(group.x, 0) + (group.count - 1) * step, width.dilation,
                                       width.kernel, width.input + (group.count - 1) * step);
  for (int64_t z = plane_taps.begin; z < plane_taps.end; ++z) {
    for (int64_t y = group.row_taps.begin; y < group.row_taps.end; ++y) {
      const int64_t row = (image * depth.input + depth.position(plane - image * depth.output, z)) * height.input +
                          height.position(group.row - plane * height.output, y);
      int64_t x = taps.begin;
      const auto add_all = [&](auto count) HWY_ATTR __attribute__((always_inline)) {
        for (const int64_t pixels = group.count + count - 1; x + count <= taps.end; x += count) {
          const int64_t start = width.position(group.x, x);
          const IndexRange inside = start >= 0 && start + (pixels - 1) * step < width.input
                                        ? IndexRange{0, pixels}
                                        : steps_inside(start, step, pixels, width.input);
          add(PixelRow{(row * width.input + start) * job.input_pitch, step * job.input_pitch,
                       (1U << inside.end) - (1U << inside.begin)},
              (z * height.kernel + y) * width.kernel + x, count);
        }
      };
      if (Joined > 1 && step == width.dilation) add_all(std::integral_constant<int, Joined>());
      add_all(std::integral_constant<int, 1>());
    }
  }
}

// With `Taps` of 1, it takes any window.
template <int Taps, int Stride, uint32_t Known, Source Kind, bool IsMasked, int... Output>
HWY_INLINE void convolve_lanes(const SlidingWindow& job, const OutputGroup& group, int64_t filter,
                               std::integer_sequence<int, Output...> outputs) {
  const auto& [depth, height, width] = job.axes;
  const auto* const image = static_cast<const float*>(job.input);
  const FilterLanes<IsMasked> lanes(job.channels - filter);
  const GroupReader<Kind, IsMasked> reader(job, filter);
  const Vector bias = job.epilogue.bias != nullptr ? lanes.load(job.epilogue.bias + filter) : hn::Zero(Floats());
  Vector sums[] = {(static_cast<void>(Output), bias)...};
  const int64_t tap_floats = reader.channel_count() * panel_width;
  const int64_t taps = height.kernel * (Taps > 1 ? Taps : depth.kernel * width.kernel);
  const float* weights = static_cast<const float*>(job.weights) +
                         (filter & -panel_width) * taps * reader.channel_count() + (filter & (panel_width - 1));
  if constexpr (Taps > 1) {
    PixelRow row{group.input_offset, group.input_step, group.inside};
    const int64_t row_stride = height.dilation * width.input * job.input_pitch;
    weights += group.row_taps.begin * Taps * tap_floats;
    for (int64_t left = group.row_taps.size(); left > 0; --left, row.offset += row_stride, weights += Taps * tap_floats)
      add_taps<Taps, Stride, Known>(image, reader, row, weights, sums, outputs);
  } else {
    // With one channel, joining taps leaves the order of a sum as it is.
    constexpr int joined = Kind == Source::own && float_lanes > 1 ? 4 : 1;
    for_each_tap<joined>(
        job, group, [&](PixelRow row, int64_t tap, auto count) HWY_ATTR __attribute__((always_inline)) {
          constexpr int some = decltype(count)::value;
          constexpr uint32_t all = (1U << (depthwise_group + some - 1)) - 1;
          row.inside == all ? add_taps<some, 1, all>(image, reader, row, weights + tap * tap_floats, sums, outputs)
                            : add_taps<some, 1, 0>(image, reader, row, weights + tap * tap_floats, sums, outputs);
        });
  }

  const int64_t count = group.count;
  const int64_t step = group.output_step;
  const int64_t first = group.output_offset + filter;
  float* const output = static_cast<float*>(job.epilogue.output) + first;
  if (job.epilogue.residual != nullptr) {
    const float* residual = job.epilogue.residual + first;
    ((sums[Output] = Output < count ? hn::Add(sums[Output], lanes.load(residual + Output * step)) : sums[Output]), ...);
  }
  with_activation(job.epilogue.activation, [&](const auto& function) HWY_ATTR __attribute__((always_inline)) {
    ((Output < count ? lanes.store(function(sums[Output]), output + Output * step) : void()), ...);
  });
}

using GroupFunction = void(const SlidingWindow& job, const OutputGroup& group, Part filters);

template <int Taps, int Stride, Source Kind, bool IsMasked = has_masks>
void convolve_group(const SlidingWindow& job, const OutputGroup& group, Part filters) {
  constexpr auto outputs = std::make_integer_sequence<int, depthwise_group>();
  // Six outputs or more have these pixels inside, also at the edges of a padded image.
  constexpr uint32_t middle = (2U << (5 * Stride + 1)) - 2;
  if constexpr (Taps == 3 && IsMasked == has_masks) {
    if ((group.inside & middle) == middle) {
      for (int64_t filter = filters.begin; filter < filters.end; filter += float_lanes)
        convolve_lanes<Taps, Stride, middle, Kind, IsMasked>(job, group, filter, outputs);
      return;
    }
  }
  for (int64_t filter = filters.begin; filter < filters.end; filter += float_lanes)
    convolve_lanes<Taps, Stride, 0, Kind, IsMasked>(job, group, filter, outputs);
}

// Gives the functions for the whole vectors, and for the rest.
template <Source Kind>
std::array<GroupFunction*, 2> functions_for(const WindowAxes& axes) {
  GroupFunction* const masked = convolve_group<1, 1, Kind, (float_lanes > 1)>;
  if constexpr (float_lanes > 1) {
    const WindowAxis& width = axes.back();
    if (has_usual_width(axes) && width.kernel == 3) {
      if (width.stride == 2) return {convolve_group<3, 2, Kind>, masked};
      return {convolve_group<3, 1, Kind>, convolve_group<3, 1, Kind, true>};
    }
    if constexpr (Kind == Source::own) {
      constexpr std::array wide{convolve_group<5, 1, Kind>, convolve_group<5, 2, Kind>, convolve_group<7, 1, Kind>};
      if (has_usual_width(axes)) return {wide[width.kernel + width.stride - 6], masked};
    }
  }
  return {convolve_group<1, 1, Kind>, masked};
}

void convolve_pixels(const SlidingWindow& job, Part pixels) {
  const auto [convolve_whole, convolve_rest] = [&] {
    if (job.group_filters == 1) return functions_for<Source::own>(job.axes);
    if constexpr (float_lanes > 2) {
      if (job.group_filters < float_lanes) return functions_for<Source::shuffled>(job.axes);
    }
    return functions_for<Source::shared>(job.axes);
  }();
  // A vector is whole while it finds as many channels to load, since a group has no more of them than filters.
  const int64_t spare_groups = job.channels / job.group_filters - divide_up(float_lanes, job.group_channels);
  int64_t whole = spare_groups < 0 ? 0 : (spare_groups * job.group_filters / float_lanes + 1) * float_lanes;
  if (has_masks || job.group_filters >= float_lanes) whole = job.channels;
  for_each_output_group(job, pixels, [&, first = convolve_whole, second = convolve_rest](const OutputGroup& group) {
    const Part filters = job.filters;
    first(job, group, {filters.begin, std::min(whole, filters.end)});
    if (whole < filters.end) second(job, group, {std::max(whole, filters.begin), filters.end});
    if (job.epilogue.tail == nullptr) return;
    const int64_t joined = group.output_step == filters.size() ? group.count : 1;
    for (int64_t index = 0; index < group.count; index += joined)
      job.epilogue.finish(group.output_offset + index * group.output_step + filters.begin, joined * filters.size());
  });
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

WindowFunction* float_depthwise(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(convolve_pixels), HWY_CHOOSE_NEON(convolve_pixels),
                      HWY_CHOOSE_AVX2(convolve_pixels), HWY_CHOOSE_AVX3(convolve_pixels));
}

}  // namespace treadle::cpu
#endif
