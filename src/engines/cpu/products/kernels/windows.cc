// Depthwise convolution, and the pools.
#include "engines/cpu/products/formats.h"
#include "engines/cpu/products/kernels/families.h"
#include "engines/cpu/products/sliding_window.h"

namespace treadle::cpu {
namespace {

Reduction reduction_of(const Node& node) {
  if (is_convolution(node)) return Reduction::weighted_sum;
  if (node.op().ends_with("MaxPool")) return Reduction::maximum;
  const bool counts_padding = node.op() == "AveragePool" && node.attributes.flag("count_include_pad");
  return counts_padding ? Reduction::mean_with_padding : Reduction::mean;
}

// A plain image is a batch of images with one channel each.
class WindowKernel : public ProductKernel {
 public:
  WindowKernel(const Node& node, InstructionSet set)
      : ProductKernel(node),
        set_(set),
        settings_(node.attributes),
        kernel_shape_(node.attributes.integers("kernel_shape")),
        job_{.reduction = reduction_of(node), .activation = activation_of(node)},
        is_plain_(node.input(0)->format.is_plain()) {}

  bool may_overwrite(size_t input) const override { return input == residual_input; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    const TensorView weights = tiling.input(1);
    SlidingWindow& job = tiling.parameters<SlidingWindow>();
    job = job_;
    job.batch = x.size(0, is_plain_ ? 2 : 1);
    job.channels = is_plain_ ? 1 : x.dim(1);
    job.axes = all_axes(settings_.place(x.shape.subspan(2), weights ? weights.shape.subspan(2) : kernel_shape_));
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<ProductArgs<SlidingWindow>>();
    SlidingWindow job = *args.parameters;
    job.input = args.input;
    job.output = args.output;
    job.weights = args.weights;
    job.bias = args.bias;
    job.residual = args.residual;
    slide_window(set_, job, launch.threads());
  }

 private:
  InstructionSet set_;
  WindowSettings settings_;
  Integers kernel_shape_;
  SlidingWindow job_;
  bool is_plain_;
};

Verdict check_depthwise(const Node& node) {
  if (!is_depthwise(node) || node.input(1)->type.rank() > 2 + most_spatial_axes) return Verdict::no("is not depthwise");
  return check_tuned_formats(node);
}

Verdict check_pool(const Node& node) {
  if (node.outputs().size() > 1) return Verdict::no("gives no indices");
  if (node.attributes.integers("kernel_shape").size() > most_spatial_axes) return Verdict::no("too many spatial axes");
  return is_channels_last(*node.input(0)) && is_channels_last(*node.output()) ? Verdict::yes()
                                                                              : check_plain_formats(node);
}

class GlobalPoolKernel : public ProductKernel {
 public:
  GlobalPoolKernel(const Node& node, InstructionSet set)
      : ProductKernel(node), set_(set), reduction_(reduction_of(node)), is_plain_(node.input(0)->format.is_plain()) {}

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    tiling.parameters<Planes>() = {x.size(0, is_plain_ ? 2 : 1), x.size(2, x.rank()), is_plain_ ? 1 : x.dim(1)};
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<ProductArgs<Planes>>();
    const auto [count, pixels, channels] = *args.parameters;
    reduce_planes(set_, reduction_, args.input, count, pixels, channels, args.output, launch.threads());
  }

 private:
  struct Planes {
    int64_t count;
    int64_t pixels;
    int64_t channels;
  };

  InstructionSet set_;
  Reduction reduction_;
  bool is_plain_;
};

// The output has the same bytes in both formats.
Verdict check_global_pool(const Node& node) {
  const auto is_known = [](const Value& image) { return image.format.is_plain() || is_channels_last(image); };
  return is_known(*node.input(0)) && is_known(*node.output()) ? Verdict::yes() : check_plain_formats(node);
}

}  // namespace

void add_window_kernels(KernelTable& table) {
  table.push_back({"FusedConv", DType::float32, check_depthwise, build_kernel<WindowKernel>});
  for (const std::string op : {"MaxPool", "AveragePool"}) {
    table.push_back({op, DType::float32, check_pool, build_kernel<WindowKernel>});
    table.push_back({"Global" + op, DType::float32, check_global_pool, build_kernel<GlobalPoolKernel>});
  }
}

}  // namespace treadle::cpu
