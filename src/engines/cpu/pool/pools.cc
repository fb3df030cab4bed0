// MaxPool and AveragePool, over windows and over whole images.
#include "engine_interface/strided_views.h"
#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/pool/sliding_window.h"

namespace treadle::cpu {
namespace {

Reduction reduction_of(const Node& node) {
  if (node.op().ends_with("MaxPool")) return Reduction::maximum;
  const bool counts_padding = node.op() == "AveragePool" && node.attributes.flag("count_include_pad");
  return counts_padding ? Reduction::mean_with_padding : Reduction::mean;
}

template <class Plan>
struct PoolArgs {
  const Plan* plan;
  const void* input;
  void* output;
};

// A plain image is a batch of images with one channel each.
class PoolKernel : public Kernel, public ViewTaker {
 public:
  PoolKernel(const Node& node, InstructionSet set)
      : slide_(node.output()->type.dtype == DType::float32 ? window_function(set)
                                                           : integer_maximum_function(set, node.output()->type.dtype)),
        settings_(node.attributes),
        kernel_shape_(node.attributes.integers("kernel_shape")),
        reduction_(reduction_of(node)),
        is_plain_(node.input(0)->format.is_plain()) {}

  std::string args_format() const override { return "{t}{i0}{o0}"; }

  bool takes(const Node& /*node*/, const Pitches& /*pitches*/) const override { return !is_plain_; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    const int64_t channels = is_plain_ ? 1 : x.dim(1);
    const Pitches& pitches = pitches_of(tiling);
    tiling.parameters<SlidingWindow>() = {reduction_,
                                          x.size(0, is_plain_ ? 2 : 1),
                                          channels,
                                          all_axes(settings_.place(x.shape.subspan(2), kernel_shape_)),
                                          pitches.input(0, channels),
                                          pitches.output(0, channels)};
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<PoolArgs<SlidingWindow>>();
    SlidingWindow job = *args.plan;
    job.input = args.input;
    job.epilogue.output = args.output;
    job.share_pixels(launch.threads(), [&](Part pixels, int /*thread*/) { slide_(job, pixels); });
  }

 private:
  WindowFunction* slide_;
  WindowSettings settings_;
  Integers kernel_shape_;
  Reduction reduction_;
  bool is_plain_;
};

Verdict check_pool(const Node& node) {
  if (node.outputs().size() > 1) return Verdict::no("gives no indices");
  if (node.attributes.integers("kernel_shape").size() > max_spatial_axes) return Verdict::no("too many spatial axes");
  return is_channels_last(*node.input(0)) && is_channels_last(*node.output()) ? Verdict::yes()
                                                                              : check_plain_formats(node);
}

class GlobalPoolKernel : public Kernel {
 public:
  GlobalPoolKernel(const Node& node, InstructionSet set)
      : set_(set), reduction_(reduction_of(node)), is_plain_(node.input(0)->format.is_plain()) {}

  std::string args_format() const override { return "{t}{i0}{o0}"; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    tiling.parameters<Planes>() = {x.size(0, is_plain_ ? 2 : 1), x.size(2, x.rank()), is_plain_ ? 1 : x.dim(1)};
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<PoolArgs<Planes>>();
    const auto [count, pixels, channels] = *args.plan;
    reduce_planes(set_, reduction_, static_cast<const float*>(args.input), count, pixels, channels,
                  static_cast<float*>(args.output), launch.threads());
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

void add_pool_kernels(KernelTable& table) {
  table.push_back({"MaxPool", DType::int8 | DType::uint8, check_pool, build_kernel<PoolKernel>});
  for (const std::string op : {"MaxPool", "AveragePool"}) {
    table.push_back({op, DType::float32, check_pool, build_kernel<PoolKernel>});
    table.push_back({"Global" + op, DType::float32, check_global_pool, build_kernel<GlobalPoolKernel>});
  }
}

}  // namespace treadle::cpu
