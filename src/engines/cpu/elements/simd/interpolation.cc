#include "engines/cpu/elements/movement/interpolation.h"

#include <algorithm>

#include "engines/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/elements/simd/interpolation.cc"
#include <hwy/foreach_target.h>

#include "engines/cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
constexpr D d;
constexpr hn::RebindToSigned<D> di;
constexpr int64_t lanes = hn::MaxLanes(d);

// Sums weighted runs into one, four in each pass.
class RunBlender {
 public:
  HWY_INLINE RunBlender(int64_t length, float* target) : length_(length), target_(target) {}

  HWY_INLINE void add(const float* run, float weight) {
    if (weight == 0) return;
    if (count_ == 4) pass<4>();
    runs_[count_++] = {run, weight};
  }

  HWY_INLINE void finish() {
    switch (count_) {
      case 0: std::fill_n(target_, length_, 0.0F); break;
      case 1: pass<1>(); break;
      case 2: pass<2>(); break;
      case 3: pass<3>(); break;
      default: pass<4>();
    }
  }

 private:
  template <int count>
  HWY_INLINE void pass() {
    const auto sum_of = [&](const auto& load) HWY_ATTR {
      // Minus zero leaves any number as it is.
      auto sum = has_begun_ ? load(target_) : hn::SignBit(d);
#pragma GCC unroll 4
      for (int run = 0; run < count; ++run) sum = hn::MulAdd(hn::Set(d, runs_[run].weight), load(runs_[run].data), sum);
      return sum;
    };
    int64_t index = 0;
    for (; index + lanes <= length_; index += lanes) {
      hn::StoreU(sum_of([index](const float* run) HWY_ATTR { return hn::LoadU(d, run + index); }), d, target_ + index);
    }
    if (const int64_t rest = length_ - index; rest > 0) {
      store_partial(sum_of([=](const float* run) HWY_ATTR { return load_partial(d, run + index, rest); }), d,
                    target_ + index, rest);
    }
    has_begun_ = true;
    count_ = 0;
  }

  int64_t length_;
  float* target_;
  WeightedRow runs_[4];
  int count_ = 0;
  bool has_begun_ = false;
};

// Where a row is enlarged, the positions of a vector lie within one vector of it, and need no gather.
HWY_INLINE hn::Vec<D> elements_at(const float* row, int64_t extent, const int32_t* positions) {
  const auto wanted = hn::LoadU(di, positions);
  if (extent >= lanes) {
    const int32_t first = std::min(positions[0], static_cast<int32_t>(extent - lanes));
    const auto near = hn::Sub(wanted, hn::Set(di, first));
    if (hn::AllTrue(di, hn::Eq(hn::And(near, hn::Set(di, lanes - 1)), near))) {
      return hn::TableLookupLanes(hn::LoadU(d, row + first), hn::IndicesFromVec(d, near));
    }
  }
  return hn::GatherIndex(d, row, wanted);
}

void sample_elements(const float* row, int64_t extent, Taps taps, float* target) {
  const int64_t entries = taps.count * taps.outputs;
  for (int64_t output = 0; taps.outputs < lanes && output < taps.outputs; ++output) {
    target[output] = -0.0F;
    for (int64_t tap = output; tap < entries; tap += taps.outputs) {
      if (taps.weights[tap] != 0) target[output] += taps.weights[tap] * row[taps.positions[tap]];
    }
  }
  // The last vector overlaps the one before it.
  for (int64_t next = 0; taps.outputs >= lanes && next < taps.outputs; next += lanes) {
    const int64_t output = std::min(next, taps.outputs - lanes);
    auto sum = hn::SignBit(d);
    for (int64_t tap = output; tap < entries; tap += taps.outputs) {
      const auto weights = hn::LoadU(d, taps.weights + tap);
      const auto elements =
          hn::IfThenZeroElse(hn::Eq(weights, hn::Zero(d)), elements_at(row, extent, taps.positions + tap));
      sum = hn::MulAdd(weights, elements, sum);
    }
    hn::StoreU(sum, d, target + output);
  }
}

}  // namespace

void interpolate_row(const RowBlend& source, const Taps& taps, float* target) {
  const auto [rows, extent, length, room] = source;
  if (length == 1) {
    if (rows.size() == 1 && rows[0].weight == 1) return sample_elements(rows[0].data, extent, taps, target);
    RunBlender blender(extent, room);
    for (const WeightedRow& row : rows) blender.add(row.data, row.weight);
    blender.finish();
    return sample_elements(room, extent, taps, target);
  }
  for (int64_t output = 0; output < taps.outputs; ++output) {
    RunBlender blender(length, target + output * length);
    for (int64_t tap = output; tap < taps.count * taps.outputs; tap += taps.outputs) {
      for (const WeightedRow& row : rows)
        blender.add(row.data + taps.positions[tap] * length, row.weight * taps.weights[tap]);
    }
    blender.finish();
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

RowInterpolation* row_interpolation_for(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(interpolate_row), HWY_CHOOSE_NEON(interpolate_row),
                      HWY_CHOOSE_AVX2(interpolate_row), HWY_CHOOSE_AVX3(interpolate_row));
}

}  // namespace treadle::cpu
#endif
