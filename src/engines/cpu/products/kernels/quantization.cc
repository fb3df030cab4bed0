// RoundToBytes, and the quantised operators that the engine takes only to rewrite them.
#include "engines/cpu/products/byte_rounding.h"
#include "engines/cpu/products/kernels/families.h"
#include "engines/cpu/products/part.h"
#include "engines/cpu/products/rewrites/quantized_products.h"

namespace treadle::cpu {
namespace {

class RoundToBytesKernel : public Kernel {
 public:
  RoundToBytesKernel(const Node& /*node*/, InstructionSet set) : passes_(byte_rounding(set)) {}

  bool may_overwrite(size_t /*input*/) const override { return true; }

  void launch(Launch& launch) const override {
    const TensorView x = launch.input(0);
    float* y = launch.output(0).as<float>();
    const int64_t count = x.size();
    const int64_t pieces = std::clamp<int64_t>(count / least_piece_floats, 1, most_pieces);
    std::array<ValueRange, most_pieces> ranges;
    launch.threads().run(pieces, [&](int64_t piece, int /*thread*/) {
      const Part part = Part::of(count, pieces, piece);
      ranges[piece] = passes_.find_range(x.as<float>() + part.begin, part.size());
    });
    ValueRange whole;
    for (const ValueRange& range : ranges) {
      whole = {std::min(whole.lowest, range.lowest), std::max(whole.highest, range.highest)};
    }
    launch.threads().run(pieces, [&](int64_t piece, int /*thread*/) {
      const Part part = Part::of(count, pieces, piece);
      passes_.round(x.as<float>() + part.begin, part.size(), whole, y + part.begin);
    });
  }

 private:
  static constexpr int64_t most_pieces = 64;

  ByteRounding passes_;
};

}  // namespace

void add_quantization_kernels(KernelTable& table) {
  table.push_back({"RoundToBytes", DType::float32, check_plain_formats, build_kernel<RoundToBytesKernel>});
  table.push_back({"DynamicQuantizeLinear", DType::float32});
  table.push_back({"MatMulInteger", DType::uint8, check_integer_product});
  table.push_back({"BlockQuantizedMatMul", DType::float32, check_block_product});
}

}  // namespace treadle::cpu
