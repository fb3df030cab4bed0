#include "engines/cpu/pool/sliding_window.h"

#include "engines/cpu/gemm/micro_kernel.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/pool/simd/sliding_window.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/gemm/simd/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// Neighbours along a row that are reduced together: they hide each other's latency.
constexpr int group_pixels = 6;
constexpr int group_vectors = 4;

template <Reduction Kind>
HWY_INLINE Vector neutral() {
  return hn::Set(Floats(), Kind == Reduction::maximum ? -std::numeric_limits<float>::infinity() : 0.0F);
}

template <Reduction Kind>
HWY_INLINE Vector combine(Vector a, Vector b) {
  return Kind == Reduction::maximum ? maximum(a, b) : hn::Add(a, b);
}

// The windows of one row of the output. `Kind` is `mean` for both means.
template <Reduction Kind>
class WindowRow {
 public:
  WindowRow(const SlidingWindow& job, int64_t row) : job_(job), first_pixel_(row * job.axes[2].output) {
    const auto& [depth, height, width] = job.axes;
    const int64_t y = row % height.output;
    const int64_t z = row / height.output % depth.output;
    const int64_t image = row / height.output / depth.output;
    depth_taps_ = depth.taps_inside(z);
    height_taps_ = height.taps_inside(y);
    first_input_row_ = (image * depth.input + depth.position(z, 0)) * height.input + height.position(y, 0);
    outer_taps_ = job.reduction == Reduction::mean_with_padding ? depth.padded_tap_count(z) * height.padded_tap_count(y)
                                                                : depth_taps_.size() * height_taps_.size();
  }

  void reduce(int64_t begin, int64_t end) const {
    const WindowAxis& width = job_.axes[2];
    const int64_t inner_begin = width.outputs_inside(0).begin;
    const int64_t inner_end = std::min(width.outputs_inside(width.kernel - 1).end, end);
    for (int64_t x = begin; x < end;) {
      const bool is_inner = x >= inner_begin && x < inner_end;
      if (job_.channels == 1 && is_inner && x + float_lanes <= inner_end && width.stride < 1 << 20) {
        const bool fills_group = x + group_vectors * float_lanes <= inner_end;
        fills_group ? pool_neighbours<group_vectors>(x) : pool_neighbours<1>(x);
        x += (fills_group ? group_vectors : 1) * float_lanes;
      } else if (is_inner && x + group_pixels <= inner_end) {
        reduce_pixels<group_pixels>(x, {0, width.kernel});
        x += group_pixels;
      } else {
        reduce_pixels<1>(x, is_inner ? IndexRange{0, width.kernel} : width.taps_inside(x));
        ++x;
      }
    }
  }

 private:
  // With a single channel, each lane takes a pixel.
  template <int Vectors>
  HWY_INLINE void pool_neighbours(int64_t x) const {
    const Floats d;
    const hn::RebindToSigned<Floats> indices;
    const auto& [depth, height, width] = job_.axes;
    const auto places = hn::Mul(hn::Iota(indices, 0), hn::Set(indices, static_cast<int32_t>(width.stride)));
    Vector results[Vectors];
#pragma GCC unroll 4
    for (Vector& result : results) result = neutral<Kind>();
    for (int64_t z = depth_taps_.begin; z < depth_taps_.end; ++z) {
      for (int64_t y = height_taps_.begin; y < height_taps_.end; ++y) {
        const int64_t row = first_input_row_ + z * depth.dilation * height.input + y * height.dilation;
        const float* input = static_cast<const float*>(job_.input) + row * width.input + width.position(x, 0);
        for (int64_t tap = 0; tap < width.kernel; ++tap, input += width.dilation) {
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) {
            const float* first = input + v * float_lanes * width.stride;
            results[v] =
                combine<Kind>(results[v], width.stride == 1 ? hn::LoadU(d, first) : hn::GatherIndex(d, first, places));
          }
        }
      }
    }
    const Vector divisor = hn::Set(d, Kind == Reduction::mean ? mean_divisor(x, {0, width.kernel}) : 1.0F);
    float* const output = static_cast<float*>(job_.epilogue.output) + first_pixel_ + x;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      hn::StoreU(Kind == Reduction::mean ? hn::Div(results[v], divisor) : results[v], d, output + v * float_lanes);
  }

  template <int Pixels>
  void reduce_pixels(int64_t x, IndexRange taps) const {
    int64_t channel = 0;
    for (; channel + float_lanes <= job_.channels; channel += float_lanes) reduce_lanes<Pixels, true>(x, taps, channel);
    if (float_lanes > 1 && channel < job_.channels) reduce_lanes<Pixels, false>(x, taps, channel);
  }

  template <int Pixels, bool IsWhole>
  HWY_INLINE void reduce_lanes(int64_t x, IndexRange taps, int64_t channel) const {
    const Floats d;
    const auto& [depth, height, width] = job_.axes;
    const int64_t channels = job_.channels;
    const size_t count = IsWhole ? float_lanes : (channels - channel) & (float_lanes - 1);
    const auto load = [=](const float* at) HWY_ATTR { return IsWhole ? hn::LoadU(d, at) : load_partial(d, at, count); };
    Vector results[Pixels];
#pragma GCC unroll 8
    for (Vector& result : results) result = neutral<Kind>();

    const int64_t pixel_stride = width.stride * job_.input_pitch;
    const int64_t tap_stride = width.dilation * job_.input_pitch;
    for (int64_t z = depth_taps_.begin; z < depth_taps_.end; ++z) {
      for (int64_t y = height_taps_.begin; y < height_taps_.end; ++y) {
        const int64_t row = first_input_row_ + z * depth.dilation * height.input + y * height.dilation;
        const float* input = static_cast<const float*>(job_.input) +
                             (row * width.input + width.position(x, taps.begin)) * job_.input_pitch + channel;
        for (int64_t left = taps.size(); left > 0; --left, input += tap_stride) {
#pragma GCC unroll 8
          for (int pixel = 0; pixel < Pixels; ++pixel)
            results[pixel] = combine<Kind>(results[pixel], load(input + pixel * pixel_stride));
        }
      }
    }

    // A reciprocal would spoil the mean of equal numbers.
    const Vector divisor = hn::Set(d, Kind == Reduction::mean ? mean_divisor(x, taps) : 1.0F);
    float* const output = static_cast<float*>(job_.epilogue.output);
    int64_t offset = (first_pixel_ + x) * job_.output_pitch + channel;
#pragma GCC unroll 8
    for (Vector result : results) {
      if (Kind == Reduction::mean) result = hn::Div(result, divisor);
      IsWhole ? hn::StoreU(result, d, output + offset) : store_partial(result, d, output + offset, count);
      offset += job_.output_pitch;
    }
  }

  float mean_divisor(int64_t x, IndexRange taps) const {
    const WindowAxis& width = job_.axes[2];
    const bool counts_padding = job_.reduction == Reduction::mean_with_padding && taps.size() < width.kernel;
    const int64_t count = outer_taps_ * (counts_padding ? width.padded_tap_count(x) : taps.size());
    return static_cast<float>(std::max<int64_t>(count, 1));
  }

  const SlidingWindow& job_;
  int64_t first_pixel_;
  IndexRange depth_taps_;
  IndexRange height_taps_;
  // Where tap 0 would read, were it inside.
  int64_t first_input_row_;
  int64_t outer_taps_;
};

void slide_over_pixels(const SlidingWindow& job, Part pixels) {
  const int64_t width = job.axes[2].output;
  for (int64_t row = pixels.begin / width; row * width < pixels.end; ++row) {
    const int64_t begin = std::max<int64_t>(pixels.begin - row * width, 0);
    const int64_t end = std::min(pixels.end - row * width, width);
    job.reduction == Reduction::maximum ? WindowRow<Reduction::maximum>(job, row).reduce(begin, end)
                                        : WindowRow<Reduction::mean>(job, row).reduce(begin, end);
  }
}

// Of `count` vectors that lie `stride` apart, of which the first `lanes` count. Two chains hide some latency.
template <Reduction Kind>
HWY_INLINE Vector reduce_vectors(const float* input, int64_t count, int64_t stride, size_t lanes) {
  Vector even = neutral<Kind>();
  Vector odd = even;
  for (; count >= 2; count -= 2, input += 2 * stride) {
    even = combine<Kind>(even, load_partial(Floats(), input, lanes));
    odd = combine<Kind>(odd, load_partial(Floats(), input + stride, lanes));
  }
  if (count > 0) even = combine<Kind>(even, load_partial(Floats(), input, lanes));
  return combine<Kind>(even, odd);
}

// Sums are made a block at a time, which keeps their error small and the block in the first-level cache.
constexpr int64_t block_vectors = 64;

template <Reduction Kind>
float reduce_contiguous(const float* input, int64_t count) {
  const Floats d;
  Vector total = neutral<Kind>();
  for (int64_t vectors = 0; count >= float_lanes; count -= vectors * float_lanes, input += vectors * float_lanes) {
    vectors = std::min(count / float_lanes, block_vectors);
    total = combine<Kind>(total, reduce_vectors<Kind>(input, vectors, float_lanes, float_lanes));
  }
  total = combine<Kind>(total, hn::IfThenElse(hn::FirstN(d, count), load_partial(d, input, count), neutral<Kind>()));
  if (Kind == Reduction::mean) return hn::GetLane(hn::SumOfLanes(d, total));
  if (!hn::AllFalse(d, hn::IsNaN(total))) return std::numeric_limits<float>::quiet_NaN();
  // Highway's portable MaxOfLanes starts from the lowest finite number.
  return hn::GetLane(hn::AllTrue(d, hn::Eq(total, neutral<Kind>())) ? total : hn::MaxOfLanes(d, total));
}

template <Reduction Kind>
void reduce_channels_as(const float* input, int64_t pixels, int64_t channels, Part own, float* output) {
  const Floats d;
  if (channels == 1) {
    *output = reduce_contiguous<Kind>(input, pixels);
  } else {
    std::fill(output + own.begin, output + own.end, hn::GetLane(neutral<Kind>()));
    for (int64_t pixel = 0; pixel < pixels; pixel += block_vectors) {
      for (int64_t channel = own.begin; channel < own.end; channel += float_lanes) {
        const size_t lanes = std::min(own.end - channel, float_lanes);
        const Vector block = reduce_vectors<Kind>(input + pixel * channels + channel,
                                                  std::min(pixels - pixel, block_vectors), channels, lanes);
        store_lanes(combine<Kind>(load_partial(d, output + channel, lanes), block), output + channel, lanes);
      }
    }
  }
  if (Kind != Reduction::mean) return;
  for (int64_t channel = own.begin; channel < own.end; ++channel) output[channel] /= static_cast<float>(pixels);
}

void reduce_channels(Reduction reduction, const float* input, int64_t pixels, int64_t channels, Part own,
                     float* output) {
  (reduction == Reduction::maximum ? reduce_channels_as<Reduction::maximum>
                                   : reduce_channels_as<Reduction::mean>)(input, pixels, channels, own, output);
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

WindowFunction* window_function(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(slide_over_pixels), HWY_CHOOSE_NEON(slide_over_pixels),
                      HWY_CHOOSE_AVX2(slide_over_pixels), HWY_CHOOSE_AVX3(slide_over_pixels));
}

void reduce_planes(InstructionSet set, Reduction reduction, const float* input, int64_t planes, int64_t pixels,
                   int64_t channels, float* output, const Threads& threads) {
  const auto reduce = pick_version(set, HWY_CHOOSE_FALLBACK(reduce_channels), HWY_CHOOSE_NEON(reduce_channels),
                                   HWY_CHOOSE_AVX2(reduce_channels), HWY_CHOOSE_AVX3(reduce_channels));
  // Threads that shared a pixel's few cache lines would each fetch them all.
  constexpr int64_t group_channels = 128;
  const int64_t groups = divide_up(channels, group_channels);
  const int64_t grain = min_piece_floats / std::max<int64_t>(pixels * std::min(channels, group_channels), 1) + 1;
  threads.run_ranges(planes * groups, 2 * grain - 1, [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t plane = begin / groups; plane * groups < end; ++plane) {
      const Part own{std::max<int64_t>(begin - plane * groups, 0) * group_channels,
                     std::min((end - plane * groups) * group_channels, channels)};
      reduce(reduction, input + plane * pixels * channels, pixels, channels, own, output + plane * channels);
    }
  });
}

}  // namespace treadle::cpu
#endif
