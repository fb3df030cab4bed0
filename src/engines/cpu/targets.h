// Limits Highway to the targets of `InstructionSet`. A file in a simd folder includes this before any Highway header:
//
//   #include "engines/cpu/targets.h"
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "engines/cpu/<family>/simd/<this file>.cc"
//   #include <hwy/foreach_target.h>
//
//   #include "engines/cpu/simd/vector_math-inl.h"
//
// It defines `f` in `treadle::cpu::HWY_NAMESPACE`, between HWY_BEFORE_NAMESPACE() and HWY_AFTER_NAMESPACE(), and under
// `#if HWY_ONCE`, in `treadle::cpu`, hands out a version of it:
//
//   pick_version(set, HWY_CHOOSE_FALLBACK(f), HWY_CHOOSE_NEON(f), HWY_CHOOSE_AVX2(f), HWY_CHOOSE_AVX3(f))
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR | HWY_BASELINE_TARGETS))
