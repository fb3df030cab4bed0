// Sums of four products of an unsigned and a signed byte, in each lane of 32 bits. None of them saturates.
#if defined(TREADLE_BYTE_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_BYTE_DOT_INL_H
#undef TREADLE_BYTE_DOT_INL_H
#else
#define TREADLE_BYTE_DOT_INL_H
#endif

#include "engines/cpu/products/simd/activate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

using Words = hn::RebindToSigned<Floats>;
using WordVector = hn::Vec<Words>;

// Whether this target has a version for processors with VNNI. Its one instruction is written out, which spares all
// other kernels a target of their own.
inline constexpr bool may_have_vnni = HWY_TARGET == HWY_AVX3;

HWY_INLINE WordVector as_words(Vector bits) { return hn::BitCast(Words(), bits); }
HWY_INLINE Vector as_floats(WordVector bits) { return hn::BitCast(Floats(), bits); }

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

using Halves = hn::Repartition<int16_t, Words>;
using HalfVector = hn::Vec<Halves>;

HWY_INLINE WordVector multiply_pairs(HalfVector a, HalfVector b) {
#if HWY_TARGET == HWY_AVX3
  return WordVector{_mm512_madd_epi16(a.raw, b.raw)};
#else
  return WordVector{_mm256_madd_epi16(a.raw, b.raw)};
#endif
}

// Sums two products in 16 bits, which saturates unless the bytes are small.
HWY_INLINE HalfVector multiply_byte_pairs(WordVector unsigned_bytes, WordVector signed_bytes) {
#if HWY_TARGET == HWY_AVX3
  return HalfVector{_mm512_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#else
  return HalfVector{_mm256_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#endif
}

template <bool Vnni>
HWY_INLINE WordVector add_byte_dot(WordVector unsigned_bytes, WordVector signed_bytes, WordVector sum) {
  if constexpr (Vnni) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
    return sum;
  } else {
    const Halves d;
    const auto a = hn::BitCast(hn::RebindToUnsigned<Halves>(), unsigned_bytes);
    const HalfVector b = hn::BitCast(d, signed_bytes);
    const WordVector even =
        multiply_pairs(hn::And(hn::BitCast(d, a), hn::Set(d, 255)), hn::ShiftRight<8>(hn::ShiftLeft<8>(b)));
    const WordVector odd = multiply_pairs(hn::BitCast(d, hn::ShiftRight<8>(a)), hn::ShiftRight<8>(b));
    return hn::Add(sum, hn::Add(even, odd));
  }
}

// For up to eight dots whose unsigned bytes are below 16, so that their sums fit 16 bits.
template <bool Vnni>
class NibbleDots {
 public:
  HWY_INLINE void start(WordVector value) { sum_ = Vnni ? value : hn::Zero(Words()); }

  HWY_INLINE void add(WordVector nibbles, WordVector signed_bytes) {
    if constexpr (Vnni) {
      sum_ = add_byte_dot<true>(nibbles, signed_bytes, sum_);
    } else {
      sum_ = hn::BitCast(Words(), hn::Add(hn::BitCast(Halves(), sum_), multiply_byte_pairs(nibbles, signed_bytes)));
      // GCC would otherwise make all products first, and run out of registers.
      asm volatile("" : "+v"(sum_.raw));
    }
  }

  // Takes what `start` did.
  HWY_INLINE WordVector total(WordVector value) const {
    return Vnni ? sum_ : hn::Add(value, multiply_pairs(hn::BitCast(Halves(), sum_), hn::Set(Halves(), 1)));
  }

 private:
  WordVector sum_;
};

#else

template <bool Vnni>
HWY_INLINE WordVector add_byte_dot(WordVector unsigned_bytes, WordVector signed_bytes, WordVector sum) {
  // Unsigned lanes may wrap.
  const hn::RebindToUnsigned<Words> d;
  auto total = hn::BitCast(d, sum);
#pragma GCC unroll 4
  for (int bit = 0; bit < 32; bit += 8) {
    const auto a = hn::And(hn::ShiftRightSame(hn::BitCast(d, unsigned_bytes), bit), hn::Set(d, 255));
    const auto b = hn::ShiftRight<24>(hn::BitCast(Words(), hn::ShiftLeftSame(hn::BitCast(d, signed_bytes), 24 - bit)));
    total = hn::Add(total, hn::Mul(a, hn::BitCast(d, b)));
  }
  return hn::BitCast(Words(), total);
}

template <bool Vnni>
class NibbleDots {
 public:
  // An implicit one would lack the target's attributes, which NEON's vectors need.
  HWY_ATTR NibbleDots() = default;

  HWY_INLINE void start(WordVector value) { sum_ = value; }
  HWY_INLINE void add(WordVector nibbles, WordVector signed_bytes) {
    sum_ = add_byte_dot<Vnni>(nibbles, signed_bytes, sum_);
  }
  HWY_INLINE WordVector total(WordVector /*value*/) const { return sum_; }

 private:
  WordVector sum_;
};

#endif

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
