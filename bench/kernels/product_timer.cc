#include "kernels/product_timer.h"

#include <algorithm>
#include <random>

#include "base/memory.h"

namespace treadle::cpu {
namespace {

int64_t codes_in_word(WeightKind kind) {
  if (kind == WeightKind::float32) return 1;
  return kind == WeightKind::int8 ? bytes_per_word : codes_per_word;
}

}  // namespace

std::shared_ptr<float> random_floats(int64_t count) {
  const std::shared_ptr<std::byte> bytes = allocate_bytes(count * sizeof(float));
  std::shared_ptr<float> floats(bytes, reinterpret_cast<float*>(bytes.get()));
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  const int64_t period = std::min<int64_t>(count, 1 << 16);
  std::generate_n(floats.get(), period, [&] { return uniform(random); });
  for (int64_t index = period; index < count; index += period) {
    std::copy_n(floats.get(), std::min(period, count - index), floats.get() + index);
  }
  return floats;
}

ProductTimer::ProductTimer(InstructionSet set, Threads threads, ProductCase sizes, std::shared_ptr<float> weights)
    : set_(set),
      threads_(threads),
      sizes_(sizes),
      words_(sizes.depth / codes_in_word(sizes.kind)),
      weights_(std::move(weights)),
      input_(random_floats(sizes.rows * sizes.depth)),
      rounded_(random_floats(sizes.rows * sizes.depth)),
      output_(random_floats(sizes.rows * sizes.columns)) {}

void ProductTimer::operator()(benchmark::State& state) {
  // Scales follow the codes, and for bytes the sums of the codes follow those.
  const int64_t blocks = sizes_.kind == WeightKind::int4 ? sizes_.depth / RoundedGroup::size : 0;
  const int64_t floats = packed_size(words_ + (sizes_.kind == WeightKind::int8 ? 2 : blocks), sizes_.columns);
  for ([[maybe_unused]] auto turn : state) {
    if (offset_ + floats > rotating_floats) offset_ = 0;
    multiply_by(weights_.get() + offset_);
    offset_ += floats;
  }
  state.counters["operations"] = static_cast<double>(2 * sizes_.rows * sizes_.columns * sizes_.depth);
  state.counters["bytes"] = static_cast<double>(floats * sizeof(float));
}

void ProductTimer::multiply_by(const float* weights) const {
  const int64_t count = sizes_.rows * sizes_.depth;
  const ByteRounding rounding = byte_rounding(set_);
  Product product = Product::of_matrices(sizes_.rows, words_, sizes_.columns);
  product.input = sizes_.kind == WeightKind::float32 ? input_.get() : rounded_.get();
  product.weights = weights;
  product.output = output_.get();
  NarrowWeights narrow{.scales = weights + packed_size(words_, sizes_.columns)};
  if (sizes_.kind == WeightKind::int8) {
    narrow.kernel = byte_block_kernel(set_);
    narrow.code_sums = reinterpret_cast<const int32_t*>(narrow.scales + sizes_.columns);
    narrow.input = rounding.measure(input_.get(), count, threads_);
    rounding.to_bytes(input_.get(), count, narrow.input, reinterpret_cast<uint8_t*>(rounded_.get()));
  } else if (sizes_.kind == WeightKind::int4) {
    narrow.kernel = nibble_block_kernel(set_);
    narrow.depth = sizes_.depth;
    narrow.block_size = RoundedGroup::size;
    rounding.to_groups(input_.get(), count / RoundedGroup::size, reinterpret_cast<RoundedGroup*>(rounded_.get()));
    product.row_axes.back().input_stride =
        sizes_.depth / RoundedGroup::size * int64_t{sizeof(RoundedGroup) / sizeof(float)};
  }
  if (narrow.kernel != nullptr) product.narrow_weights = &narrow;
  multiply(set_, product, threads_);
}

}  // namespace treadle::cpu
