#include "engines/cpu/instruction_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <hwy/targets.h>
#endif

#include "base/platform/processor.h"

namespace treadle::cpu {
namespace {

#if defined(__x86_64__)
// Highway's library could tell this too, but it needs a newer libgcc than a portable wheel may. The conditions are the
// features that Highway compiles its targets AVX2 and AVX3 with, and that the system saves their registers.
std::vector<InstructionSet> vector_instruction_sets() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned unused = 0, basic = 0, extended = 0, more_extended = 0, saved = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid_count(7, 0, &unused, &extended, &more_extended, &unused);
  if (!has(basic, bit_OSXSAVE)) return {};
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));

  constexpr unsigned ymm_registers = 0x06, zmm_and_mask_registers = 0xe0;
  if (!has(saved, ymm_registers) || !has(extended, bit_AVX2 | bit_BMI | bit_BMI2) ||
      !has(basic, bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_PCLMUL | bit_AES | bit_AVX | bit_FMA | bit_F16C)) {
    return {};
  }
  if (!has(saved, zmm_and_mask_registers) ||
      !has(extended, bit_AVX512F | bit_AVX512CD | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW)) {
    return {InstructionSet::avx2};
  }
  if (!has(more_extended, bit_AVX512VNNI)) return {InstructionSet::avx512, InstructionSet::avx2};
  return {InstructionSet::avx512_vnni, InstructionSet::avx512, InstructionSet::avx2};
}
#else
std::vector<InstructionSet> vector_instruction_sets() {
  if ((hwy::SupportedTargets() & HWY_NEON) == 0) return {};
  if (!has_arm_dot_product()) return {InstructionSet::neon};
  if (!has_arm_int8_matrices()) return {InstructionSet::neon_dot, InstructionSet::neon};
  return {InstructionSet::neon_i8mm, InstructionSet::neon_dot, InstructionSet::neon};
}
#endif

}  // namespace

std::string_view name_of(InstructionSet set) {
  switch (set) {
    case InstructionSet::neon: return "neon";
    case InstructionSet::neon_dot: return "neon_dot";
    case InstructionSet::neon_i8mm: return "neon_i8mm";
    case InstructionSet::avx2: return "avx2";
    case InstructionSet::avx512: return "avx512";
    case InstructionSet::avx512_vnni: return "avx512_vnni";
    default: return "baseline";
  }
}

std::vector<InstructionSet> supported_instruction_sets() {
  static const std::vector<InstructionSet> found = vector_instruction_sets();
  std::vector<InstructionSet> sets = found;
  sets.push_back(InstructionSet::baseline);
  return sets;
}

}  // namespace treadle::cpu
