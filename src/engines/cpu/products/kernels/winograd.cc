// Winograd's convolution. A thread transforms a block of tiles, and multiplies it by a block of filters at each of the
// 36 positions; all of that stays in its second-level cache.
#include "engines/cpu/products/block.h"
#include "engines/cpu/products/kernels/families.h"
#include "engines/cpu/products/part.h"
#include "engines/cpu/products/winograd_transform.h"
#include "ops/fused_product/winograd_filter.h"

namespace treadle::cpu {
namespace {

struct WinogradPlan {
  WindowAxis height;
  WindowAxis width;
  int64_t tiles_down;
  int64_t tiles_across;
  int64_t tiles;
  int64_t tile_blocks;
  int64_t filter_parts;
};

class WinogradKernel : public ProductKernel {
 public:
  WinogradKernel(const Node& node, InstructionSet set)
      : ProductKernel(node),
        multiply_block_(block_kernel(set)),
        transforms_(winograd_transforms(set)),
        settings_(node.attributes),
        activation_(activation_of(node)),
        filters_(node.input(1)->type.dim(0).value()),
        channels_(node.input(1)->type.dim(1).value()),
        input_row_(round_up(channels_, panel_width)),
        product_row_(std::min(round_up(filters_, panel_width), block_columns)),
        block_tiles_(filters_ < block_columns ? 4 * tile_rows : most_block_tiles) {
    const Type& y = node.output()->type;
    if (y.has_rank) {
      const Dim tiles =
          y.dim(0) * ceil_div(y.dim(2), winograd::output_side) * ceil_div(y.dim(3), winograd::output_side);
      block_tiles_ = std::clamp<int64_t>(tiles.range().max, 1, block_tiles_);
    }
    for (int64_t tile = 0; tile < most_block_tiles; ++tile) {
      input_offsets_[tile] = tile * input_row_;
      product_offsets_[tile] = tile * product_row_;
    }
  }

  WorkspaceBound workspace_bound() const override { return {.per_thread = workspace_bytes(block_tiles_)}; }
  bool may_overwrite(size_t input) const override { return input == residual_input; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    const Window window = settings_.place(x.shape.subspan(2), Shape(2, winograd::filter_side));
    auto& plan = tiling.parameters<WinogradPlan>();
    plan.height = window[0];
    plan.width = window[1];
    plan.tiles_down = divide_up(plan.height.output, winograd::output_side);
    plan.tiles_across = divide_up(plan.width.output, winograd::output_side);
    plan.tiles = x.dim(0) * plan.tiles_down * plan.tiles_across;
    const int64_t threads = tiling.thread_count();
    plan.tile_blocks = divide_up(plan.tiles, block_tiles_);
    // Every block of tiles reads all the weights, so while there are few, threads share out the filters instead.
    plan.filter_parts = std::clamp<int64_t>(threads / plan.tile_blocks, 1, divide_up(filters_, block_columns));
    if (plan.filter_parts == 1) {
      plan.tile_blocks = std::min(round_up(plan.tile_blocks, threads), divide_up(plan.tiles, tile_rows));
    }
    tiling.set_workspace(0, workspace_bytes(divide_up(plan.tiles, plan.tile_blocks)));
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    const WinogradPlan& plan = *args.parameters;
    launch.threads().run(plan.tile_blocks * plan.filter_parts, [&](int64_t piece, int thread) {
      convolve(args, Part::of(plan.tiles, plan.tile_blocks, piece / plan.filter_parts),
               Part::of(divide_up(filters_, block_columns), plan.filter_parts, piece % plan.filter_parts),
               reinterpret_cast<float*>(launch.thread_workspace(args.thread_workspaces, thread)));
    });
  }

 private:
  using Args = ProductArgs<WinogradPlan>;

  static constexpr int64_t positions = winograd::side * winograd::side;
  // As many as take about as long to multiply as the weights take to arrive from memory.
  static constexpr int64_t most_block_tiles = 5 * tile_rows;

  // An odd number of cache lines, so that a tile's positions fall into different sets of the cache.
  static int64_t position_stride(int64_t tiles, int64_t row) { return tiles * row | panel_width; }

  int64_t workspace_bytes(int64_t tiles) const {
    return positions * (position_stride(tiles, input_row_) + position_stride(tiles, product_row_)) * float_bytes;
  }

  void convolve(const Args& args, Part tiles, Part filter_blocks, float* inputs) const {
    const WinogradPlan& plan = *args.parameters;
    const int64_t input_stride = position_stride(tiles.size(), input_row_);
    const int64_t product_stride = position_stride(tiles.size(), product_row_);
    float* const products = inputs + positions * input_stride;
    std::array<ImageTile, most_block_tiles> outputs;
    for (int64_t index = 0; index < tiles.size(); ++index) {
      const int64_t row = (tiles.begin + index) / plan.tiles_across;
      const int64_t x = (tiles.begin + index) % plan.tiles_across * winograd::output_side;
      const int64_t y = row % plan.tiles_down * winograd::output_side;
      const int64_t image = row / plan.tiles_down;
      const ImageTile input = place_tile(image, plan.height.position(y, 0), plan.width.position(x, 0), winograd::side,
                                         plan.height.input, plan.width.input, channels_);
      transforms_.input(args.input, input, channels_, inputs + input_offsets_[index], input_stride);
      outputs[index] = place_tile(image, y, x, winograd::output_side, plan.height.output, plan.width.output, filters_);
    }
    for (int64_t block = filter_blocks.begin; block < filter_blocks.end; ++block) {
      const int64_t first = block * block_columns;
      const int64_t count = std::min(block_columns, filters_ - first);
      const int64_t position_floats = channels_ * panel_width;
      const int64_t panel_stride = positions * position_floats;
      const int64_t next_block = block + 1 < filter_blocks.end ? 1 : filter_blocks.begin - block;
      for (int64_t position = 0; position < positions; ++position) {
        multiply_block_({.input = inputs + position * input_stride,
                         .weights = args.weights + block * block_panels * panel_stride + position * position_floats,
                         .bias = nullptr,
                         .residual = nullptr,
                         .output = products + position * product_stride,
                         .input_offsets = input_offsets_.data(),
                         .output_offsets = product_offsets_.data(),
                         .rows = static_cast<int>(tiles.size()),
                         .columns = static_cast<int>(round_up(count, transforms_.lanes)),
                         .runs = single_run,
                         .run_length = channels_,
                         .panel_stride = panel_stride,
                         .activation = {},
                         .next_weights = position + 1 < positions
                                             ? position_floats
                                             : next_block * block_panels * panel_stride - position * position_floats});
      }
      const Epilogue epilogue{args.bias != nullptr ? args.bias + first : nullptr,
                              args.residual != nullptr ? args.residual + first : nullptr, args.output + first,
                              activation_};
      for (int64_t index = 0; index < tiles.size(); ++index) {
        transforms_.output(products + product_offsets_[index], product_stride, count, outputs[index], epilogue);
      }
    }
  }

  static ImageTile place_tile(int64_t image, int64_t y, int64_t x, int64_t side, int64_t height, int64_t width,
                              int64_t channels) {
    return {((image * height + y) * width + x) * channels, width * channels, channels, steps_inside(y, 1, side, height),
            steps_inside(x, 1, side, width)};
  }

  BlockKernel multiply_block_;
  WinogradTransforms transforms_;
  WindowSettings settings_;
  Activation activation_;
  int64_t filters_;
  int64_t channels_;
  // The floats of one tile at one position, before and after the product.
  int64_t input_row_;
  int64_t product_row_;
  // With few filters the transformed tiles are what fills the cache.
  int64_t block_tiles_;
  std::array<int64_t, most_block_tiles> input_offsets_{};
  std::array<int64_t, most_block_tiles> product_offsets_{};
};

}  // namespace

void add_winograd_kernels(KernelTable& table) {
  table.push_back({"WinogradConv", DType::float32, check_tuned_formats, build_kernel<WinogradKernel>});
}

}  // namespace treadle::cpu
