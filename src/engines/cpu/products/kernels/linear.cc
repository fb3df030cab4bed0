// Linear and QuantizedLinear, whose weights are packed.
#include "engines/cpu/products/kernels/families.h"
#include "engines/cpu/products/narrow_block.h"
#include "engines/cpu/products/part.h"

namespace treadle::cpu {
namespace {

class LinearKernel : public Kernel {
 public:
  LinearKernel(const Node& node, InstructionSet set)
      : set_(set),
        activation_(activation_of(node)),
        narrow_{
            .kernel = widening_block_kernel(set), .dtype = node.input(1)->type.dtype, .block_size = most_block_size},
        rounding_(byte_rounding(set)),
        is_quantized_(node.op() == "QuantizedLinear") {
    if (!is_quantized_) return;
    narrow_.block_size = node.attributes.integer("block_size");
    const Type& input = node.input(0)->type;
    const Dim depth = node.input(1)->type.dim(node.attributes.integer("transposed") != 0 ? 1 : 0) * codes_per_word;
    rounds_input_ = node.attributes.flag("may_round_input") && narrow_.dtype == DType::uint32 && input.has_rank &&
                    narrow_.block_size % RoundedGroup::size == 0 && depth.is_constant() &&
                    depth.value() % narrow_.block_size == 0;
    if (!rounds_input_) return;
    narrow_.kernel = nibble_block_kernel(set);
    rounded_bytes_ = floor_div(input.size(), RoundedGroup::size) * group_bytes;
  }

  std::string args_format() const override {
    return is_quantized_ ? "{t}{i0}{i1}{i2}{i3}{i4}{i5}{o0}{ws0}" : "{t}{i0}{i1}{i2}{i3}{#0}{#0}{o0}{#0}";
  }
  WorkspaceBound workspace_bound() const override { return {.shared = rounded_bytes_}; }
  bool may_overwrite(size_t input) const override { return input == residual_input; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    const int64_t depth = x.dim(-1);
    Product& product = tiling.parameters<Product>();
    product = Product::of_matrices(x.size(0, x.rank() - 1), rounds_input_ ? depth / codes_per_word : depth,
                                   tiling.output(0).dim(-1));
    product.activation = activation_;
    if (!rounds_input_) return;
    product.row_axes.back().input_stride = depth / RoundedGroup::size * group_bytes / float_bytes;
    tiling.set_workspace(x.size() / RoundedGroup::size * group_bytes);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    Product product = *args.parameters;
    product.input = args.input;
    product.bias = args.bias;
    product.residual = args.residual;
    product.output = args.output;
    NarrowWeights narrow = narrow_;
    narrow.scales = args.scales;
    narrow.zero_points = args.zero_points;
    narrow.depth = product.run_length * (rounds_input_ ? codes_per_word : 1);
    if (narrow.dtype != DType::float32) product.narrow_weights = &narrow;
    if (narrow.dtype == DType::float32 || rounds_input_) {
      product.weights = args.weights;
    } else {
      narrow.codes = args.weights;
      narrow.is_one_row = product.rows() == 1;
      narrow.most_depth = most_widened_depth(product.rows());
    }
    if (rounds_input_) {
      launch.threads().run_ranges(
          product.rows() * narrow.depth / RoundedGroup::size, least_piece_floats / RoundedGroup::size,
          [&](int64_t begin, int64_t end, int /*thread*/) {
            rounding_.to_groups(args.input + begin * RoundedGroup::size, end - begin, args.groups + begin);
          });
      product.input = reinterpret_cast<const float*>(args.groups);
    }
    multiply(set_, product, launch.threads());
  }

 private:
  struct Args {
    const Product* parameters;
    const float* input;
    const float* weights;
    const float* bias;
    const float* residual;
    const float* scales;
    const float* zero_points;
    float* output;
    RoundedGroup* groups;
  };

  static constexpr int64_t group_bytes = sizeof(RoundedGroup);

  InstructionSet set_;
  Activation activation_;
  NarrowWeights narrow_;
  ByteRounding rounding_;
  bool is_quantized_;
  bool rounds_input_ = false;
  Dim rounded_bytes_ = 0;
};

}  // namespace

void add_linear_kernels(KernelTable& table) {
  for (const char* op : {"Linear", "QuantizedLinear"}) {
    table.push_back({op, DType::float32, check_linear_formats, build_kernel<LinearKernel>});
  }
}

}  // namespace treadle::cpu
