// The operators that fill a tensor, or a triangle of one, from a few numbers.
#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/strided_copy.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/movement/copier.h"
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

class TriangleKernel : public Kernel {
 public:
  TriangleKernel(const Node& node, InstructionSet set) : copier_(node, set), is_upper_(node.attributes.flag("upper")) {}

  bool may_overwrite(size_t input) const override { return input == 0; }

  void launch(Launch& launch) const override {
    const void* input = launch.input(0).data;
    const TensorView output = launch.output(0);
    const int64_t height = output.dim(-2);
    const int64_t width = output.dim(-1);
    const int64_t shift = launch.input(1) ? std::clamp(*launch.input(1).as<int64_t>(), -height, width) : 0;
    const int64_t row_bytes = width * copier_.element_size();
    launch.threads().run_ranges(
        output.size() / width, divide_up(copy_grain, row_bytes), [&](int64_t begin, int64_t end, int) {
          for (int64_t row = begin; row < end; ++row) {
            std::byte* target = copier_.at(output.data, row * width);
            if (input != output.data) copy_bytes(target, copier_.at(input, row * width), row_bytes);
            const int64_t diagonal = row % height + shift + (is_upper_ ? 0 : 1);
            const int64_t border = std::clamp<int64_t>(diagonal, 0, width) * copier_.element_size();
            std::memset(target + (is_upper_ ? 0 : border), 0, is_upper_ ? border : row_bytes - border);
          }
        });
  }

 private:
  Copier copier_;
  bool is_upper_;
};

}  // namespace

void add_generator_kernels(KernelTable& table) {
  table.push_back({"ConstantOfShape", DType::int64, check_plain_formats, build_kernel<FillKernel>});
  table.push_back({"Trilu", dtypes::convertible, check_plain_formats, build_kernel<TriangleKernel>});
  table.push_back({"Range", DType::float32, check_plain_formats, build_kernel<RangeKernel<float, double>>});
  table.push_back({"Range", DType::int32, check_plain_formats, build_kernel<RangeKernel<int32_t, int64_t>>});
  table.push_back({"Range", DType::int64, check_plain_formats, build_kernel<RangeKernel<int64_t, int64_t>>});
}

}  // namespace treadle::cpu
