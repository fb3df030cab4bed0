// The operators that make a tensor from a few numbers.
#include <cstring>

#include "engines/cpu/elements/families.h"
#include "engines/cpu/elements/movement/copier.h"
#include "ops/math/wide_arithmetic.h"

namespace treadle::cpu {
namespace {

class FillKernel : public Kernel {
 public:
  FillKernel(const Node& node, InstructionSet set) : copier_(node, set) {
    if (node.attributes.has("value")) {
      std::memcpy(&value_, node.attributes.tensor("value").data(), copier_.element_size());
    }
  }

  void launch(Launch& launch) const override {
    const TensorView output = launch.output(0);
    const CopyAxis nest[] = {{}, {output.size(), 0, 1}};
    copier_.copy_nest(launch.threads(), nest, &value_, output.data);
  }

 private:
  Copier copier_;
  uint64_t value_ = 0;
};

// Computes in `Wide`, so that no error builds up along the range.
template <class T, class Wide>
class RangeKernel : public Kernel {
 public:
  RangeKernel(const Node& /*node*/, InstructionSet /*set*/) {}

  void launch(Launch& launch) const override {
    const Wide start = *launch.input(0).as<T>();
    const Wide delta = *launch.input(2).as<T>();
    const TensorView output = launch.output(0);
    for (int64_t index = 0; index < output.dim(0); ++index) {
      output.as<T>()[index] = static_cast<T>(wrapping_add(start, wrapping_multiply(static_cast<Wide>(index), delta)));
    }
  }
};

}  // namespace

void add_generating_kernels(KernelTable& table) {
  table.push_back({"ConstantOfShape", DType::int64, check_plain_formats, build_kernel<FillKernel>});
  table.push_back({"Range", DType::float32, check_plain_formats, build_kernel<RangeKernel<float, double>>});
  table.push_back({"Range", DType::int32, check_plain_formats, build_kernel<RangeKernel<int32_t, int64_t>>});
  table.push_back({"Range", DType::int64, check_plain_formats, build_kernel<RangeKernel<int64_t, int64_t>>});
}

}  // namespace treadle::cpu
