// Depthwise convolution with the usual widths of a window, which loads each pixel of a row once for all its taps.
#if defined(TREADLE_DEPTHWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_DEPTHWISE_INL_H
#undef TREADLE_DEPTHWISE_INL_H
#else
#define TREADLE_DEPTHWISE_INL_H
#endif

#include <utility>

#include "engines/cpu/products/gemm.h"
#include "engines/cpu/products/simd/activate-inl.h"
#include "engines/cpu/products/sliding_window.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

// With seven weights and a pixel, their sums fill 16 registers.
inline constexpr int group_outputs = 8;

// Of the channels that a vector holds. Without masks, all vectors are whole.
class ChannelLanes {
 public:
  HWY_INLINE explicit ChannelLanes(int64_t channels) : count_(std::min(channels, float_lanes)) {}

  HWY_INLINE Vector load(const float* source) const {
    return has_masks ? load_partial(Floats(), source, count_) : hn::LoadU(Floats(), source);
  }
  HWY_INLINE void store(Vector x, float* target) const {
    has_masks ? store_partial(x, Floats(), target, count_) : hn::StoreU(x, Floats(), target);
  }

 private:
  size_t count_;
};

// Neighbours in a row of the output. Offsets are in floats.
struct OutputGroup {
  int64_t count;
  int64_t output_offset;
  IndexRange row_taps;
  // Of the first pixel that the first of those taps reads, whether or not that lies inside.
  int64_t input_offset;
  // A bit for each pixel from there on that does.
  uint32_t inside;
};

// The outputs are a pack, so that each sum is a variable of its own.
template <int Taps, int Stride, int... Output>
HWY_INLINE void convolve_lanes(const SlidingWindow& job, const OutputGroup& group, int64_t channel,
                               std::integer_sequence<int, Output...> /*outputs*/) {
  const WindowAxis& height = job.axes[1];
  const int64_t channels = job.channels;
  const ChannelLanes lanes(channels - channel);
  const Vector bias = job.bias != nullptr ? lanes.load(job.bias + channel) : hn::Zero(Floats());
  Vector sums[] = {(static_cast<void>(Output), bias)...};
  const float* weights = job.weights + (channel & -panel_width) * height.kernel * Taps + (channel & (panel_width - 1)) +
                         group.row_taps.begin * Taps * panel_width;
  const int64_t row_stride = height.dilation * job.axes[2].input * channels;
  int64_t row_offset = group.input_offset + channel;
  for (int64_t left = group.row_taps.size(); left > 0;
       --left, row_offset += row_stride, weights += Taps * panel_width) {
    Vector factors[Taps];
#pragma GCC unroll 7
    for (int tap = 0; tap < Taps; ++tap) factors[tap] = hn::LoadU(Floats(), weights + tap * panel_width);
    int64_t offset = row_offset;
    uint32_t inside = group.inside;
    keep_in_register(inside);
#pragma GCC unroll 32
    for (int pixel = 0; pixel < (group_outputs - 1) * Stride + Taps; ++pixel) {
      if (HWY_LIKELY((inside >> pixel & 1) != 0)) {
        const Vector x = lanes.load(job.input + offset);
        const auto add = [&](int tap, Vector& sum) HWY_ATTR __attribute__((always_inline)) {
          if (tap >= 0 && tap < Taps) add_product(x, factors[tap], sum);
        };
        (add(pixel - Output * Stride, sums[Output]), ...);
      }
      offset += channels;
      keep_in_register(offset);
    }
  }

  const int64_t count = group.count;
  const int64_t first = group.output_offset + channel;
  float* const output = job.output + first;
  if (job.residual != nullptr) {
    const float* residual = job.residual + first;
    ((sums[Output] = Output < count ? hn::Add(sums[Output], lanes.load(residual + Output * channels)) : sums[Output]),
     ...);
  }
  with_cheap_activation(job.activation, [&](const auto& function) HWY_ATTR __attribute__((always_inline)) {
    ((Output < count ? lanes.store(function(sums[Output]), output + Output * channels) : void()), ...);
  });
}

template <int Taps, int Stride>
void convolve_group(const SlidingWindow& job, const OutputGroup& group) {
  for (int64_t channel = 0; channel < job.channels; channel += float_lanes) {
    convolve_lanes<Taps, Stride>(job, group, channel, std::make_integer_sequence<int, group_outputs>());
  }
}

using GroupKernel = void (*)(const SlidingWindow&, const OutputGroup&);

inline GroupKernel group_kernel(const SlidingWindow& job) {
  const auto& [depth, height, width] = job.axes;
  const bool is_flat = depth.kernel == 1 && depth.input == 1 && depth.output == 1 && depth.position(0, 0) == 0;
  if (!is_flat || width.dilation != 1 || width.stride > 2 || (!has_masks && job.channels % float_lanes != 0)) {
    return nullptr;
  }
  if constexpr (float_lanes > 1) {
    if (width.kernel == 3) return width.stride == 1 ? convolve_group<3, 1> : convolve_group<3, 2>;
    if (width.kernel == 5) return width.stride == 1 ? convolve_group<5, 1> : convolve_group<5, 2>;
    if (width.kernel == 7 && width.stride == 1) return convolve_group<7, 1>;
  }
  return nullptr;
}

// Of the pixels in [begin, end). Returns whether the window is one of those.
inline bool convolve_narrow_windows(const SlidingWindow& job, int64_t begin, int64_t end) {
  const GroupKernel convolve = group_kernel(job);
  if (convolve == nullptr) return false;
  const auto& [depth, height, width] = job.axes;
  for (int64_t row = begin / width.output; row * width.output < end; ++row) {
    const int64_t y = row % height.output;
    const IndexRange row_taps = height.taps_inside(y);
    const int64_t input_row = row / height.output * height.input + height.position(y, row_taps.begin);
    const int64_t last = std::min(end - row * width.output, width.output);
    for (int64_t x = std::max<int64_t>(begin - row * width.output, 0); x < last; x += group_outputs) {
      const int64_t count = std::min<int64_t>(last - x, group_outputs);
      const int64_t start = width.position(x, 0);
      const int64_t reach = (count - 1) * width.stride + width.kernel;
      const auto bits_before = [&](int64_t place) { return (1U << std::clamp<int64_t>(place - start, 0, reach)) - 1; };
      const OutputGroup group{.count = count,
                              .output_offset = (row * width.output + x) * job.channels,
                              .row_taps = row_taps,
                              .input_offset = (input_row * width.input + start) * job.channels,
                              .inside = bits_before(width.input) & ~bits_before(0)};
      convolve(job, group);
      if (needs_own_pass(job.activation)) {
        activate_rows(job.activation, job.output, {&group.output_offset, 1}, count * job.channels);
      }
    }
  }
  return true;
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
