// Winograd's convolution along one axis. A thread transforms as many tiles as its second-level cache holds, and
// multiplies them by one block of filters after another.
#include "ops/fused_product/line_winograd.h"

#include "engines/cpu/products/block.h"
#include "engines/cpu/products/kernels/families.h"
#include "engines/cpu/products/line_transform.h"
#include "engines/cpu/products/part.h"

namespace treadle::cpu {
namespace {

// The image is [outer, line, inner, channels], and its tiles are counted in that order.
struct LinePlan {
  WindowAxis line;
  int64_t inner;
  int64_t tiles_in_line;
  int64_t tiles;
  int64_t tile_blocks;
  int64_t filter_parts;
};

class LineWinogradKernel : public ProductKernel {
 public:
  LineWinogradKernel(const Node& node, InstructionSet set)
      : ProductKernel(node),
        multiply_block_(block_kernel(set)),
        transforms_(line_transforms(set)),
        settings_(node.attributes),
        activation_(activation_of(node)),
        axis_(node.attributes.integer("axis")),
        taps_(node.attributes.integer("taps")),
        filters_(node.input(1)->type.dim(0).value()),
        channels_(node.input(1)->type.dim(1).value()),
        input_row_(round_up(std::max<int64_t>(channels_, 1), panel_width)),
        block_tiles_(std::clamp(cached_floats / (positions * input_row_), 4 * tile_rows, most_block_tiles)) {
    for (int64_t tile = 0; tile < most_block_tiles; ++tile) {
      input_offsets_[tile] = tile * input_row_;
      product_offsets_[tile] = tile * block_columns;
    }
  }

  WorkspaceBound workspace_bound() const override { return {.per_thread = workspace_bytes(block_tiles_)}; }
  bool may_overwrite(size_t input) const override { return input == residual_input; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    Shape kernel(x.rank() - 2, 1);
    kernel[axis_ - 2] = taps_;
    auto& plan = tiling.parameters<LinePlan>();
    plan.line = settings_.place(x.shape.subspan(2), kernel)[axis_ - 2];
    plan.inner = x.size(axis_ + 1, x.rank());
    plan.tiles_in_line = divide_up(plan.line.output, line_winograd::outputs_of_tile(taps_));
    plan.tiles = x.dim(0) * x.size(2, axis_) * plan.tiles_in_line * plan.inner;
    const int64_t threads = tiling.thread_count();
    plan.tile_blocks = divide_up(plan.tiles, block_tiles_);
    // Every block of tiles reads all the weights, so while there are few, threads share out the filters instead.
    plan.filter_parts = std::clamp<int64_t>(threads / plan.tile_blocks, 1, divide_up(filters_, block_columns));
    if (plan.filter_parts == 1) plan.tile_blocks = std::min(round_up(plan.tile_blocks, threads), plan.tiles);
    tiling.set_workspace(0, workspace_bytes(divide_up(plan.tiles, plan.tile_blocks)));
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<Args>();
    const LinePlan& plan = *args.parameters;
    launch.threads().run(plan.tile_blocks * plan.filter_parts, [&](int64_t piece, int thread) {
      convolve(args, Part::of(plan.tiles, plan.tile_blocks, piece / plan.filter_parts),
               Part::of(divide_up(filters_, block_columns), plan.filter_parts, piece % plan.filter_parts),
               reinterpret_cast<float*>(launch.thread_workspace(args.thread_workspaces, thread)));
    });
  }

 private:
  using Args = ProductArgs<LinePlan>;

  static constexpr int64_t positions = line_winograd::positions;
  // Half of a second-level cache of 1 MiB.
  static constexpr int64_t cached_floats = int64_t{128} * 1024;
  static constexpr int64_t most_block_tiles = 12 * tile_rows;

  // An odd number of cache lines, so that a tile's positions fall into different sets of the cache.
  static int64_t position_stride(int64_t tiles, int64_t row) { return tiles * row | panel_width; }

  int64_t workspace_bytes(int64_t tiles) const {
    return positions * (position_stride(tiles, input_row_) + position_stride(tiles, block_columns)) * float_bytes;
  }

  void convolve(const Args& args, Part tiles, Part filter_blocks, float* inputs) const {
    const LinePlan& plan = *args.parameters;
    const int64_t outputs = line_winograd::outputs_of_tile(taps_);
    const int64_t input_stride = position_stride(tiles.size(), input_row_);
    const int64_t product_stride = position_stride(tiles.size(), block_columns);
    float* const products = inputs + positions * input_stride;
    std::array<LineTile, most_block_tiles> targets;
    for (int64_t index = 0; index < tiles.size(); ++index) {
      const int64_t tile = tiles.begin + index;
      const int64_t outer = tile / plan.inner / plan.tiles_in_line;
      const int64_t first = tile / plan.inner % plan.tiles_in_line * outputs;
      const auto place = [&](int64_t start, int64_t count, int64_t length, int64_t channels) {
        return LineTile{((outer * length + start) * plan.inner + tile % plan.inner) * channels, plan.inner * channels,
                        steps_inside(start, 1, count, length)};
      };
      transforms_.input(args.input, place(plan.line.position(first, 0), positions, plan.line.input, channels_),
                        channels_, inputs + input_offsets_[index], input_stride);
      targets[index] = place(first, outputs, plan.line.output, filters_);
    }
    const int64_t position_floats = channels_ * panel_width;
    const int64_t block_floats = block_panels * positions * position_floats;
    for (int64_t block = filter_blocks.begin; block < filter_blocks.end; ++block) {
      const int64_t first = block * block_columns;
      const int64_t count = std::min(block_columns, filters_ - first);
      const int64_t next_block = block + 1 < filter_blocks.end ? 1 : filter_blocks.begin - block;
      for (int64_t position = 0; position < positions; ++position) {
        const bool is_last = position + 1 == positions;
        multiply_block_(
            {.input = inputs + position * input_stride,
             .weights = args.weights + block * block_floats + position * position_floats,
             .bias = nullptr,
             .residual = nullptr,
             .output = products + position * product_stride,
             .input_offsets = input_offsets_.data(),
             .output_offsets = product_offsets_.data(),
             .rows = static_cast<int>(tiles.size()),
             .columns = static_cast<int>(round_up(count, panel_width)),
             .runs = single_run,
             .run_length = channels_,
             .panel_stride = positions * position_floats,
             .activation = {},
             .next_weights = is_last ? next_block * block_floats - position * position_floats : position_floats});
      }
      const Epilogue epilogue{args.bias != nullptr ? args.bias + first : nullptr,
                              args.residual != nullptr ? args.residual + first : nullptr, args.output + first,
                              activation_};
      for (int64_t index = 0; index < tiles.size(); ++index) {
        transforms_.output(products + product_offsets_[index], product_stride, count, outputs, targets[index],
                           epilogue);
      }
    }
  }

  BlockKernel multiply_block_;
  LineTransforms transforms_;
  WindowSettings settings_;
  Activation activation_;
  int64_t axis_;
  int64_t taps_;
  int64_t filters_;
  int64_t channels_;
  // The floats of one tile at one position.
  int64_t input_row_;
  int64_t block_tiles_;
  std::array<int64_t, most_block_tiles> input_offsets_{};
  std::array<int64_t, most_block_tiles> product_offsets_{};
};

}  // namespace

void add_line_winograd_kernels(KernelTable& table) {
  table.push_back({"LineWinogradConv", DType::float32, check_tuned_formats, build_kernel<LineWinogradKernel>});
}

}  // namespace treadle::cpu
