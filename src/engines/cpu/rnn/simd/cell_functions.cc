#include "engines/cpu/rnn/cell_functions.h"

#include "engines/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/rnn/simd/cell_functions.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engines/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// One vector's worth of a cell's units.
struct Units {
  const Cell& cell;
  int64_t offset;

  HWY_INLINE Vector read(const float* gates, int64_t gate = 0) const {
    return load_some(gates + gate * cell.size + offset, cell.size - offset);
  }
  HWY_INLINE void write(Vector value, float* target) const { store_some(value, target + offset, cell.size - offset); }
  HWY_INLINE Vector sum(int64_t gate) const {
    return hn::Add(read(cell.from_input, gate), read(cell.from_state, gate));
  }
  HWY_INLINE Vector clipped(Vector x) const { return at_most(at_least(x, splat(-cell.clip)), splat(cell.clip)); }
  HWY_INLINE Vector gate(Vector x) const {
    if (cell.hard_gate == nullptr) return logistic(floats, clipped(x));
    const Vector line = hn::MulAdd(clipped(x), splat(cell.hard_gate->slope), splat(cell.hard_gate->offset));
    return at_most(at_least(line, splat(0)), splat(1));
  }
  HWY_INLINE Vector candidate(Vector x) const { return tanh(floats, clipped(x)); }
};

void lstm(const Cell& cell, float* memory, const float* peepholes) {
  for (Units units{cell, 0}; units.offset < cell.size; units.offset += lanes) {
    const auto peeping = [&](int64_t gate, Vector at) HWY_ATTR {
      return peepholes != nullptr ? hn::MulAdd(units.read(peepholes, gate), at, units.sum(gate)) : units.sum(gate);
    };
    const Vector before = units.read(memory);
    const Vector kept = hn::Mul(units.gate(peeping(2, before)), before);
    const Vector after = hn::MulAdd(units.gate(peeping(0, before)), units.candidate(units.sum(3)), kept);
    units.write(after, memory);
    units.write(hn::Mul(units.gate(peeping(1, after)), tanh(floats, after)), cell.hidden);
  }
}

void gru_reset(const Cell& cell, float* reset_hidden) {
  for (Units units{cell, 0}; units.offset < cell.size; units.offset += lanes) {
    units.write(hn::Mul(units.gate(units.sum(1)), units.read(cell.hidden)), reset_hidden);
  }
}

void gru(const Cell& cell, bool resets_product) {
  for (Units units{cell, 0}; units.offset < cell.size; units.offset += lanes) {
    const Vector reset = resets_product ? units.gate(units.sum(1)) : splat(1);
    const Vector candidate =
        units.candidate(hn::MulAdd(reset, units.read(cell.from_state, 2), units.read(cell.from_input, 2)));
    const Vector update = units.gate(units.sum(0));
    units.write(hn::MulAdd(update, units.read(cell.hidden), hn::Mul(hn::Sub(splat(1), update), candidate)),
                cell.hidden);
  }
}

void rnn(const Cell& cell) {
  for (Units units{cell, 0}; units.offset < cell.size; units.offset += lanes) {
    units.write(units.candidate(units.sum(0)), cell.hidden);
  }
}

CellFunctions list_functions() { return {lstm, gru_reset, gru, rnn}; }

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

CellFunctions cell_functions(InstructionSet set) {
  return pick_version(set, HWY_CHOOSE_FALLBACK(list_functions), HWY_CHOOSE_NEON(list_functions),
                      HWY_CHOOSE_AVX2(list_functions), HWY_CHOOSE_AVX3(list_functions))();
}

}  // namespace treadle::cpu
#endif
