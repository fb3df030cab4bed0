// Times one matrix product on weights that come from memory, as they do in a model.
#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>
#include <memory>

#include "engines/cpu/products/narrow_block.h"

namespace treadle::cpu {

// Far more than the caches hold.
inline constexpr int64_t rotating_floats = 64 << 20;

enum class WeightKind : uint8_t { float32, int8, int4 };

struct ProductCase {
  WeightKind kind;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

std::shared_ptr<float> random_floats(int64_t count);

// Integer products include the rounding of their input. Blocks of 4-bit weights are 32 deep.
class ProductTimer {
 public:
  // `weights` has `rotating_floats`.
  ProductTimer(InstructionSet set, Threads threads, ProductCase sizes, std::shared_ptr<float> weights);

  // Takes its turn through the weights where the last repetition stopped.
  void operator()(benchmark::State& state);

 private:
  void multiply_by(const float* weights) const;

  InstructionSet set_;
  Threads threads_;
  ProductCase sizes_;
  // Of a column, in words of 32 bits.
  int64_t words_;
  std::shared_ptr<float> weights_;
  std::shared_ptr<float> input_;
  std::shared_ptr<float> rounded_;
  std::shared_ptr<float> output_;
  int64_t offset_ = 0;
};

}  // namespace treadle::cpu
