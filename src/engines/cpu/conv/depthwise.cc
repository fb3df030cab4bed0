#include "engines/cpu/conv/depthwise.h"

#include "engines/cpu/conv/integer_weights.h"
#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/gemm/layer_kernel.h"

namespace treadle::cpu {
namespace {

// Calls `work(pixels, filters, thread)` on pieces that cover the output. A short group of outputs takes as long as a
// whole one, so none is cut. Where they are too few, threads share out the filters too.
template <class Work>
void share_groups(const SlidingWindow& job, bool cuts_filters, const Threads& threads, const Work& work) {
  const WindowAxis& width = job.axes[2];
  const int64_t span = std::min(depthwise_group * (has_usual_width(job.axes) ? width.dilation : 1), width.output);
  const int64_t across = divide_up(width.output, span);
  const int64_t groups = job.output_rows() * across;
  const int64_t panels = divide_up(job.channels, panel_width);
  const int64_t parts =
      cuts_filters ? std::clamp<int64_t>(4 * (threads.count() - 1) / groups, 1, divide_up(panels, 2)) : 1;
  const auto first_pixel = [&](int64_t group) { return group / across * width.output + group % across * span; };
  const auto compute = [&](int64_t begin, int64_t end, int thread) {
    for (int64_t part = begin / groups; part * groups < end; ++part) {
      work(Part{first_pixel(std::max<int64_t>(begin - part * groups, 0)),
                first_pixel(std::min(end - part * groups, groups))},
           Part::of(panels, parts, part).scaled(panel_width, {0, job.channels}), thread);
    }
  };
  threads.run_ranges(parts * groups, divide_up(job.pixel_grain() * parts, span), compute);
}

class DepthwiseKernel : public LayerKernel, public ViewTaker, public BandKernel {
 public:
  DepthwiseKernel(const Node& node, InstructionSet set)
      : LayerKernel(node, set, Requantizes::in_registers),
        convolve_floats_(float_depthwise(set)),
        convolve_integers_(integer_depthwise(set)),
        settings_(node.attributes) {
    const Type& weights = node.input(layer_input::weights)->type;
    if (node.input(layer_input::weights)->format.is_plain())
      panel_bytes_ =
          packed_size(product(std::span(weights.shape).subspan(1)).value(), weights.dim(0).value()) * word_bytes;
    if (input_dtype() == DType::float32) return;
    words_ = depthwise_words(node, set);
    workspace_bytes_ = depthwise_workspace_words(weight_shape(node).front()) * word_bytes;
  }

  WorkspaceBound workspace_bound() const override { return {panel_bytes_, workspace_bytes_}; }

  bool takes(const Node& node, const Pitches& pitches) const override {
    return input_dtype() == DType::float32 && epilogue_takes(node, pitches);
  }

  bool has_bands(const Node& node) const override { return convolves_float_images(node) && panel_bytes_ == 0; }

  BandGeometry band_geometry(const Launch& launch) const override {
    return {.height = launch.args<Args>().plan->axes[1]};
  }

  void launch_band(const Launch& launch, const Band& band) const override {
    const SlidingWindow job = job_of(launch.args<Args>(), band);
    const int64_t top = band.image * job.axes[1].output;
    convolve_floats_(job, {(top + band.rows.begin) * job.axes[2].output, (top + band.rows.end) * job.axes[2].output});
  }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(layer_input::x);
    const TensorView weights = tiling.input(layer_input::weights);
    const Pitches& pitches = pitches_of(tiling);
    tiling.parameters<SlidingWindow>() = {
        .reduction = Reduction::weighted_sum,
        .batch = x.dim(0),
        .channels = weights.dim(0),
        .axes = all_axes(settings_.place(x.shape.subspan(2), weights.shape.subspan(2))),
        .input_pitch = pitches.input(layer_input::x, x.dim(1)),
        .output_pitch = pitches.output(0, weights.dim(0)),
        .group_filters = weights.dim(0) * weights.dim(1) / x.dim(1),
        .group_channels = weights.dim(1)};
    tiling.set_workspace(panel_bytes_, workspace_bytes_);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    SlidingWindow job = job_of(args, {});
    if (panel_bytes_ > 0)
      job.weights = packed(launch.input(layer_input::weights), reinterpret_cast<float*>(args.workspace));
    if (input_dtype() == DType::float32) {
      return share_groups(job, /*cuts_filters=*/true, launch.threads(), [&](Part pixels, Part filters, int /*thread*/) {
        SlidingWindow own = job;
        own.filters = filters;
        convolve_floats_(own, pixels);
      });
    }
    share_groups(job, /*cuts_filters=*/false, launch.threads(), [&](Part pixels, Part /*filters*/, int thread) {
      const uint8_t flip = input_dtype() == DType::int8 ? 128 : 0;
      auto* workspace = reinterpret_cast<int32_t*>(launch.thread_workspace(args.thread_workspaces, thread));
      convolve_integers_(
          job, {&words_, flip, input_zero_point(args), integer_columns(args, words_.sums.data()), workspace}, pixels);
    });
  }

 private:
  using Args = LayerArgs<SlidingWindow>;

  static const float* packed(const TensorView& weights, float* panels) {
    const int64_t channels = weights.dim(1);
    const int64_t taps = weights.size(2, weights.rank());
    const float* weight = weights.as<float>();
    std::fill_n(panels, packed_size(taps * channels, weights.dim(0)), 0.0F);
    for (int64_t filter = 0; filter < weights.dim(0); ++filter) {
      float* column = panels + filter / panel_width * taps * channels * panel_width + filter % panel_width;
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t tap = 0; tap < taps; ++tap) column[(tap * channels + channel) * panel_width] = *weight++;
      }
    }
    return panels;
  }

  SlidingWindow job_of(const Args& args, const Band& band) const {
    SlidingWindow job = *args.plan;
    job.input = band.input != nullptr ? band.input : args.x;
    job.weights = args.weights;
    job.epilogue = epilogue(args, band, job.output_pitch != job.channels ? job.output_pitch : 0);
    return job;
  }

  WindowFunction* convolve_floats_;
  IntegerDepthwise* convolve_integers_;
  WindowSettings settings_;
  DepthwiseWords words_ = {};
  int64_t workspace_bytes_ = 0;
  // Plain weights are packed in each launch.
  int64_t panel_bytes_ = 0;
};

Verdict check_depthwise(const Node& node) {
  const Value& weights = *node.input(layer_input::weights);
  if (!has_narrow_groups(node) || !weights.type.is_static()) return Verdict::no("has no narrow groups");
  const bool may_be_plain = weights.type.dtype == DType::float32 && weights.format.is_plain();
  const StorageFormat image = StorageFormat::channels_last(weights.type.rank());
  return check_layer_formats(node, image, may_be_plain ? StorageFormat() : panel_format(node), image);
}

}  // namespace

void add_depthwise_kernel(KernelTable& table) {
  table.push_back({std::string(fused_convolution), DType::float32 | DType::int8 | DType::uint8, check_depthwise,
                   build_kernel<DepthwiseKernel>});
  table.push_back({"Conv", DType::float32, check_depthwise, build_kernel<DepthwiseKernel>});
}

}  // namespace treadle::cpu
