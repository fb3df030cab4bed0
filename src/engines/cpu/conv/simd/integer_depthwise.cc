// Depthwise convolution of 8-bit integers. Each lane gathers a channel's pixels from several rows into a word, so that
// one instruction multiplies a column of the window.
#include <bit>
#include <utility>

#include "engines/cpu/conv/depthwise.h"
#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/conv/simd/integer_depthwise.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/gemm/simd/column_terms-inl.h"
#include "engines/cpu/simd/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// What the sums of all channels need, once for a range of pixels.
struct Channels {
  const SlidingWindow& job;
  const DepthwiseWords& weights;
  uint8_t flip;
  // As it is stored in the input.
  uint8_t padding;
  const uint8_t* padding_pixel;
  const int32_t* starts;
  // Null for int32 results.
  const float* scales;
  float* staged;
};

// Gives a function from the sums of a vector of channels to their floats, or to the bits of their integers.
HWY_INLINE auto scaler(const Channels& all, int64_t channel, size_t lanes) {
  const float* biases = all.job.epilogue.bias;
  const bool is_scaled = all.scales != nullptr;
  const Vector scale = is_scaled ? hn::LoadU(Floats(), all.scales + channel) : hn::Zero(Floats());
  const Vector bias = biases != nullptr ? load_partial(Floats(), biases + channel, lanes) : hn::Set(Floats(), -0.0F);
  return [=](WordVector sum) HWY_ATTR {
    return is_scaled ? hn::Add(hn::Mul(hn::ConvertTo(Floats(), sum), scale), bias) : as_floats(sum);
  };
}

// Takes a vector of the results at `offset`, which is at `place` among those that are staged.
HWY_NOINLINE void store_result(const Channels& all, Vector result, int64_t place, int64_t offset, size_t lanes) {
  const Epilogue& epilogue = all.job.epilogue;
  if (const auto& [dtype, zero_point] = epilogue.requantization; dtype != DType::undefined) {
    return Requantizer(zero_point, dtype == DType::int8)
        .store<1>({result}, static_cast<uint8_t*>(epilogue.output) + offset, lanes);
  }
  if (epilogue.residual != nullptr) result = hn::Add(result, load_partial(Floats(), epilogue.residual + offset, lanes));
  store_lanes(activated(epilogue.activation, result),
              epilogue.is_staged ? all.staged + place : static_cast<float*>(epilogue.output) + offset, lanes);
}

template <int Rows>
HWY_INLINE WordVector add_column(WordVector pixels, WordVector weights, WordVector sum) {
  if constexpr (Rows == 3) return add_byte_dot<true>(pixels, weights, sum);
  return add_pair_dot<false>(pixels, weights, sum);
}

template <int Rows>
constexpr int field_bits = Rows == 3 ? 8 : 16;

// Gives each lane a channel's byte, in the field of its word that belongs to this row.
template <int Rows>
HWY_INLINE WordVector spread_channels(const uint8_t* pixel, int row) {
  if (row == 0) return hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<uint8_t, Words>(), pixel));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // The load repeats the bytes in each block of 128 bits, and one shuffle then both widens and shifts them.
  static constexpr auto places = [] {
    std::array<std::array<uint32_t, float_lanes>, Rows> all{};
    for (int index = 0; index < Rows * float_lanes; ++index) {
      all[index / float_lanes][index % float_lanes] =
          ~((0xFFU ^ index % float_lanes) << (index / float_lanes * field_bits<Rows>));
    }
    return all;
  }();
  const hn::Repartition<uint8_t, Words> bytes;
#if HWY_TARGET == HWY_AVX3
  const auto repeated = hn::LoadDup128(bytes, pixel);
#else
  int64_t eight = 0;
  std::memcpy(&eight, pixel, sizeof(eight));
  const auto repeated = hn::BitCast(bytes, hn::Set(hn::Repartition<int64_t, Words>(), eight));
#endif
  return hn::BitCast(
      Words(), hn::TableLookupBytesOr0(repeated, hn::BitCast(bytes, hn::LoadU(WrappingWords(), places[row].data()))));
#else
  return hn::ShiftLeftSame(hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<uint8_t, Words>(), pixel)),
                           row * field_bits<Rows>);
#endif
}

constexpr int64_t max_listed_rows = 9;

// The address of each pixel that a group reads, row by row. Those outside the image are the padding's, so that the loop
// over the channels has no branch.
template <size_t Pixels>
using PixelTable = std::array<std::array<const uint8_t*, Pixels>, max_listed_rows>;

template <size_t Pixels>
HWY_INLINE void list_pixels(const Channels& all, const OutputGroup& group, int64_t rows, PixelTable<Pixels>& table) {
  const SlidingWindow& job = all.job;
  const int64_t row_stride = job.axes[1].dilation * job.axes[2].input * job.input_pitch;
  for (int64_t row = 0; row < rows; ++row) {
    const uint32_t inside = row >= group.row_taps.begin && row < group.row_taps.end ? group.inside : 0;
    const int64_t first = group.input_offset + (row - group.row_taps.begin) * row_stride;
    table[row].fill(all.padding_pixel);
    for (int pixel = std::countr_zero(inside), end = std::bit_width(inside); pixel < end; ++pixel)
      table[row][pixel] = static_cast<const uint8_t*>(job.input) + (first + pixel * group.input_step);
  }
}

// Adds `Count` rows of the window, which share the words of the weights. The outputs are a pack, so that each sum is a
// variable of its own.
template <int Rows, int Count, int Taps, int Stride, size_t Pixels, int... Output>
HWY_INLINE void add_rows(const std::array<const uint8_t*, Pixels>* rows, int64_t channel, WordVector flip,
                         const int32_t* weights, int64_t channels, WordVector (&sums)[depthwise_group],
                         std::integer_sequence<int, Output...> /*outputs*/) {
  WordVector factors[Taps];
#pragma GCC unroll 7
  for (int tap = 0; tap < Taps; ++tap) factors[tap] = hn::LoadU(Words(), weights + tap * channels);
#pragma GCC unroll 32
  for (int pixel = 0; pixel < int{Pixels}; ++pixel) {
    WordVector x = flip;
#pragma GCC unroll 3
    for (int row = 0; row < Count; ++row) x = hn::Xor(x, spread_channels<Rows>(rows[row][pixel] + channel, row));
    const auto add = [&](int tap, WordVector& sum) HWY_ATTR __attribute__((always_inline)) {
      if (tap >= 0 && tap < Taps) sum = add_column<Rows>(x, factors[tap], sum);
    };
    (add(pixel - Output * Stride, sums[Output]), ...);
  }
}

// The last vector of channels overlaps the one before it.
template <int Rows, int Taps, int Stride, int... Output>
HWY_INLINE void convolve_outputs(const Channels& all, const OutputGroup& group,
                                 std::integer_sequence<int, Output...> outputs) {
  const int64_t channels = all.job.channels;
  const int64_t height = all.job.axes[1].kernel;
  PixelTable<(depthwise_group - 1) * Stride + Taps> table;
  list_pixels(all, group, round_up(height, Rows), table);
  const WordVector flip = hn::Set(Words(), all.flip * (Rows == 3 ? 0x010101 : 0x010001));
  const auto [dtype, zero_point] = all.job.epilogue.requantization;
  const Requantizer requantizer(zero_point, dtype == DType::int8);
  const int64_t first = group.output_offset;
  const int64_t step = group.output_step;
  const int64_t count = group.count;
  const int32_t* const words = all.weights.words.data();
  for (int64_t next = 0; next < channels; next += float_lanes) {
    const int64_t channel = std::min(next, channels - float_lanes);
    const WordVector start = hn::LoadU(Words(), all.starts + channel);
    WordVector sums[] = {(static_cast<void>(Output), start)...};
    const int32_t* weights = words + channel;
    int64_t top = 0;
    for (; top + (Rows == 2 ? 1 : 0) < height; top += Rows, weights += Taps * channels)
      add_rows<Rows, Rows, Taps, Stride>(&table[top], channel, flip, weights, channels, sums, outputs);
    if (Rows == 2 && top < height)
      add_rows<Rows, 1, Taps, Stride>(&table[top], channel, flip, weights, channels, sums, outputs);

    if (HWY_LIKELY(dtype != DType::undefined)) {
      const Vector scale = hn::LoadU(Floats(), all.scales + channel);
      const float* biases = all.job.epilogue.bias;
      const Vector bias = biases != nullptr ? hn::LoadU(Floats(), biases + channel) : hn::Set(Floats(), -0.0F);
      const auto scaled = [&](int index)
                              HWY_ATTR { return hn::Add(hn::Mul(hn::ConvertTo(Floats(), sums[index]), scale), bias); };
      uint8_t* const output = static_cast<uint8_t*>(all.job.epilogue.output) + first + channel;
      requantizer.store_apart({scaled(0), scaled(1), scaled(2), scaled(3)}, output, step, count);
      requantizer.store_apart({scaled(4), scaled(5), scaled(6), scaled(7)}, output + 4 * step, step, count - 4);
      continue;
    }
    const auto scaled = scaler(all, channel, float_lanes);
    HWY_ALIGN float results[depthwise_group][float_lanes];
    (hn::Store(scaled(sums[Output]), Floats(), results[Output]), ...);
    for (int64_t index = 0; index < count; ++index) {
      store_result(all, hn::Load(Floats(), results[index]), index * channels + channel, first + index * step + channel,
                   float_lanes);
    }
  }
}

template <int Rows, int Taps, int Stride>
void convolve_group(const Channels& all, const OutputGroup& group) {
  convolve_outputs<Rows, Taps, Stride>(all, group, std::make_integer_sequence<int, depthwise_group>());
}

// For any window, one tap at a time. Taps outside the image are left out, so the zero point is taken off each pixel.
void convolve_pixel(const Channels& all, const int32_t* bias, int64_t pixel) {
  const SlidingWindow& job = all.job;
  const PixelWindow window(job, pixel);
  const int64_t width = job.axes[2].kernel;
  const int64_t rows = all.weights.rows_in_word;
  const int bits = rows == 3 ? field_bits<3> : field_bits<2>;
  for (int64_t channel = 0; channel < job.channels; channel += float_lanes) {
    const size_t lanes = std::min(job.channels - channel, float_lanes);
    WordVector sum = bias != nullptr ? load_partial(Words(), bias + channel, lanes) : hn::Zero(Words());
    window.for_each_tap([&](int64_t row, int64_t column, int64_t offset) HWY_ATTR {
      const hn::Rebind<uint8_t, Words> bytes;
      const uint8_t* source = static_cast<const uint8_t*>(job.input) + offset + channel;
      const auto x = hn::Xor(lanes == float_lanes ? hn::LoadU(bytes, source) : load_partial(bytes, source, lanes),
                             hn::Set(bytes, all.flip));
      const int64_t word_row = rows == 3 ? row / 3 : row / 2;
      const WordVector words =
          hn::LoadU(Words(), &all.weights.words[(word_row * width + column) * job.channels + channel]);
      const WordVector weights = hn::ShiftRightSame(
          hn::ShiftLeftSame(words, 32 - bits * static_cast<int>(row - word_row * rows + 1)), 32 - bits);
      sum = wrapping_add(
          sum, hn::Mul(hn::Sub(hn::PromoteTo(Words(), x), hn::Set(Words(), all.padding ^ all.flip)), weights));
    });
    store_result(all, scaler(all, channel, lanes)(sum), channel, pixel * job.channels + channel, lanes);
  }
}

template <int Rows>
constexpr std::array group_kinds{convolve_group<Rows, 3, 1>, convolve_group<Rows, 3, 2>, convolve_group<Rows, 5, 1>,
                                 convolve_group<Rows, 5, 2>, convolve_group<Rows, 7, 1>};

void convolve_pixels(const SlidingWindow& job, const DepthwiseIntegers& integers, Part pixels) {
  const int64_t padded = round_up(job.channels, block_columns);
  auto* const scales = reinterpret_cast<float*>(integers.workspace + padded);
  column_terms(integers.columns, job.channels, integers.zero_point + integers.flip, integers.workspace, scales);
  auto* const padding_pixel = reinterpret_cast<uint8_t*>(scales + (1 + depthwise_group) * padded);
  std::fill_n(padding_pixel, job.channels, static_cast<uint8_t>(integers.zero_point));
  const Channels all{job,
                     *integers.weights,
                     integers.flip,
                     static_cast<uint8_t>(integers.zero_point),
                     padding_pixel,
                     integers.workspace,
                     integers.columns.scales != nullptr ? scales : nullptr,
                     scales + padded};
  const auto finish = [&](int64_t offset, int64_t step, int64_t count) {
    const int64_t joined = step == job.channels ? count : 1;
    for (int64_t index = 0; index < count && job.epilogue.tail != nullptr; index += joined) {
      job.epilogue.finish(offset + index * step, joined * job.channels,
                          job.epilogue.is_staged ? all.staged + index * job.channels : nullptr);
    }
  };
  if constexpr (float_lanes > 1) {
    // A residual that is the output cannot be read twice.
    const bool fills_vectors =
        job.channels % float_lanes == 0 || (job.channels > float_lanes && job.epilogue.residual == nullptr);
    if (has_usual_width(job.axes) && job.axes[1].kernel < max_listed_rows && fills_vectors) {
      constexpr int most_rows_in_word = HWY_TARGET == HWY_AVX3 ? 3 : 2;
      const auto& kinds = *std::array{&group_kinds<2>, &group_kinds<most_rows_in_word>}[all.weights.rows_in_word - 2];
      const auto convolve = kinds[job.axes[2].kernel + job.axes[2].stride - 4];
      return for_each_output_group(job, pixels, [&](const OutputGroup& group) {
        convolve(all, group);
        finish(group.output_offset, group.output_step, group.count);
      });
    }
  }
  for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    convolve_pixel(all, integers.columns.bias, pixel);
    finish(pixel * job.channels, job.channels, 1);
  }
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

IntegerDepthwise* integer_depthwise(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(convolve_pixels), HWY_CHOOSE_NEON(convolve_pixels),
                      HWY_CHOOSE_AVX2(convolve_pixels), HWY_CHOOSE_AVX3(convolve_pixels));
}

}  // namespace treadle::cpu
#endif
