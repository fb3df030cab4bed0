// Convolutions and pools. A dense convolution with its channels last is a matrix product over unfolded rows.
#include <algorithm>

#include "engine/kernel_table.h"
#include "engine/optimizer.h"
#include "engine/product_setup.h"
#include "engine/tiling.h"

namespace treadle::cuda {
namespace {

// So much is unfolded at a time: enough rows to fill a large GPU even where they are long.
constexpr int64_t most_unfolded_bytes = int64_t{128} << 20;

ImageStrides image_strides(const Shape& strides) {
  ImageStrides image{strides[0], strides[1], {}};
  std::copy_backward(strides.begin() + 2, strides.end(), std::end(image.spatial));
  return image;
}

// The operator's rule has worked out the output's size, so only the padding is left to place.
Window window_of(const Tiling& tiling, std::span<const int64_t> taps) {
  const Attributes& attributes = tiling.attributes();
  const std::string& auto_pad = attributes.text("auto_pad");
  const bool is_transposed = tiling.node().op() == "ConvTranspose";
  const size_t rank = taps.size();
  const auto listed = [&](const char* name, size_t index, int64_t if_absent) {
    const Integers& list = attributes.integers(name);
    return list.empty() ? if_absent : list[index];
  };
  Window window{.axes = {}, .input_strides = image_strides(input_strides(tiling, 0))};
  std::ranges::fill(window.axes, Window::Axis{1, 1, 1, 1, 1, 0, 0});
  for (size_t index = 0; index < rank; ++index) {
    Window::Axis& axis = window.axes[spatial_axes - rank + index];
    axis = {tiling.input(0).shape[2 + index],
            tiling.output(0).shape[2 + index],
            taps[index],
            listed("strides", index, 1),
            listed("dilations", index, 1),
            0,
            0};
    if (auto_pad.starts_with("SAME") || !attributes.integers("output_shape").empty()) {
      const int64_t reach = axis.position((is_transposed ? axis.input : axis.output) - 1, axis.taps - 1) + 1 +
                            listed("output_padding", index, 0);
      const int64_t total = std::max<int64_t>(reach - (is_transposed ? axis.output : axis.input), 0);
      axis.pad_begin = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
      axis.pad_end = total - axis.pad_begin;
    } else if (auto_pad != "VALID") {
      axis.pad_begin = listed("pads", index, 0);
      axis.pad_end = listed("pads", rank + index, 0);
    }
  }
  return window;
}

struct UnfoldedProduct {
  Unfold unfold;
  Product product;
  int64_t outputs;
  // 0 if the input already has the rows, as for one tap with the channels last.
  int64_t outputs_at_a_time;
};

void widen_channels(Unfold& unfold) {
  ImageStrides& strides = unfold.window.input_strides;
  const int64_t factor = static_cast<int64_t>(sizeof(WideUnit)) / unfold.unit;
  // The channels are innermost, so every other stride is a multiple of their number.
  if (strides.channel != 1 || unfold.channels % factor != 0) return;
  unfold.unit *= factor;
  unfold.channels /= factor;
  strides.item /= factor;
  for (int64_t& stride : strides.spatial) stride /= factor;
}

void tile_unfolded_product(const Product& setup, Tiling& tiling) {
  const TensorView weights = tiling.input(1);
  const auto element_size = static_cast<int64_t>(size_of(weights.dtype));
  auto& whole = tiling.parameters<UnfoldedProduct>();
  Product& product = whole.product = setup;
  product.is_b_transposed = true;
  product.depth = weights.size(1, weights.rank());
  product.columns = weights.dim(0);
  whole.outputs = tiling.output(0).size() / product.columns;
  whole.unfold.window = window_of(tiling, weights.shape.subspan(2));
  whole.unfold.channels = weights.dim(1);
  whole.unfold.unit = element_size;
  const bool is_channels_last = tiling.node().input(0)->format == tiling.node().output()->format;
  if (is_channels_last) widen_channels(whole.unfold);
  const auto is_pointwise = [](const Window::Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.input == axis.output;
  };
  if (product.depth > 0 && !(is_channels_last && std::ranges::all_of(whole.unfold.window.axes, is_pointwise))) {
    whole.outputs_at_a_time =
        std::clamp<int64_t>(most_unfolded_bytes / (product.depth * element_size), 1, whole.outputs);
  }
  tiling.set_workspace(Product::workspace_bytes + whole.outputs_at_a_time * product.depth * element_size);
}

void launch_unfolded_product(Launch& launch) {
  auto [unfold, product, outputs, outputs_at_a_time] = tiled<UnfoldedProduct>(launch);
  unfold.input = launch.input(0).data;
  unfold.rows = workspace_of(launch) + Product::workspace_bytes;
  product.a = outputs_at_a_time > 0 ? unfold.rows : unfold.input;
  product.b = launch.input(1).data;
  product.epilogue.bias = launch.input(2).data;
  product.workspace = workspace_of(launch);
  for (int64_t first = 0; first < outputs; first += product.rows) {
    product.rows = outputs_at_a_time > 0 ? std::min(outputs_at_a_time, outputs - first) : outputs;
    unfold.first_output = first;
    unfold.elements = product.rows * product.depth * static_cast<int64_t>(size_of(product.type)) / unfold.unit;
    if (outputs_at_a_time > 0) queue(launch, unfold);
    product.result = element_at(launch.output(0), first * product.columns);
    product.epilogue.residual = element_at(launch.input(3), first * product.columns);
    queue(launch, product);
  }
}

Dim unfolded_bytes_bound(const Node& node) {
  const Type& output = node.output()->type;
  const Dim row_bytes = product(std::span(node.input(1)->type.shape).subspan(1)) * size_of(output.dtype);
  return min(output.dim(0) * product(std::span(output.shape).subspan(2)) * row_bytes,
             max(row_bytes, most_unfolded_bytes));
}

void tile_direct_convolution(const Product& setup, Tiling& tiling) {
  const TensorView output = tiling.output(0);
  const int64_t groups = tiling.attributes().integer("group");
  auto& convolve = tiling.parameters<Convolve>();
  convolve.window = window_of(tiling, tiling.input(1).shape.subspan(2));
  convolve.filter_strides = image_strides(input_strides(tiling, 1));
  convolve.group_stride = tiling.input(1).dim(0) / groups * convolve.filter_strides.item;
  convolve.is_transposed = tiling.node().op() == "ConvTranspose";
  if (convolve.is_transposed) std::swap(convolve.filter_strides.item, convolve.filter_strides.channel);
  convolve.output_strides = image_strides(output_strides(tiling));
  convolve.elements = output.size();
  convolve.filters = output.dim(1);
  convolve.filters_in_group = output.dim(1) / groups;
  convolve.channels_in_group = tiling.input(0).dim(1) / groups;
  convolve.epilogue = setup.epilogue;
  convolve.type = output.dtype;
}

void launch_direct_convolution(Launch& launch) {
  auto convolve = tiled<Convolve>(launch);
  convolve.input = launch.input(0).data;
  convolve.weights = launch.input(1).data;
  convolve.epilogue.bias = launch.input(2).data;
  convolve.epilogue.residual = launch.input(3).data;
  convolve.output = launch.output(0).data;
  queue(launch, convolve);
}

KernelParts build_convolution(const Node& node, const Precision& precision) {
  const Product setup = product_for(node, precision);
  const StorageFormat channels_last = StorageFormat::channels_last(node.output()->type.rank());
  if (node.op() != convolution_operator || node.attributes.integer("group") != 1 ||
      node.input(1)->format != channels_last || node.output()->format != channels_last) {
    return {.tile = std::bind_front(tile_direct_convolution, setup), .launch = launch_direct_convolution};
  }
  return {.tile = std::bind_front(tile_unfolded_product, setup),
          .launch = launch_unfolded_product,
          .workspace_bytes = unfolded_bytes_bound(node) + Product::workspace_bytes};
}

Verdict check_window(const Node& node) {
  if (node.outputs().size() > 1) return Verdict::no("it gives no indices");
  if (node.input(3) != nullptr && node.input(3)->format != node.output()->format)
    return Verdict::no("the residual must be stored like the output");
  return node.input(0)->type.rank() <= 2 + spatial_axes ? Verdict::yes()
                                                        : Verdict::no("it takes at most 3 spatial axes");
}

Verdict check_convolution(const Node& node) {
  const Verdict verdict = check_product(node);
  return verdict ? check_window(node) : verdict;
}

void tile_pool(Tiling& tiling) {
  const TensorView output = tiling.output(0);
  auto& pool = tiling.parameters<Pool>();
  pool.window = window_of(tiling, tiling.attributes().integers("kernel_shape"));
  pool.output_strides = image_strides(output_strides(tiling));
  pool.elements = output.size();
  pool.channels = output.dim(1);
  pool.type = output.dtype;
  pool.takes_max = tiling.node().op() == "MaxPool";
  pool.counts_padding = !pool.takes_max && tiling.attributes().flag("count_include_pad");
}

KernelParts build_pool(const Node& /*node*/, const Precision& /*precision*/) {
  return {.tile = tile_pool, .launch = launch_one_to_one<Pool>};
}

}  // namespace

void add_window_kernels(KernelTable& table) {
  table.push_back({convolution_operator, real_types, build_convolution, Layouts::convolution, check_convolution});
  for (const char* op : {"Conv", "ConvTranspose"})
    table.push_back({op, real_types, build_convolution, Layouts::any, check_window});
  for (const char* op : {"MaxPool", "AveragePool"})
    table.push_back({op, real_types, build_pool, Layouts::any, check_window});
}

}  // namespace treadle::cuda
