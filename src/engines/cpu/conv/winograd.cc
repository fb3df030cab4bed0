// Winograd's convolution, on one axis or more, in float32 or in int16. A thread transforms a block of tiles, and
// multiplies it by a block of filters at each position; all of that stays in its second-level cache.
//
// In floats, each output of a tile takes rounding errors from all the tile's inputs, also from those outside its own
// window. A tile in which that could show is therefore computed directly.
#include "graph/winograd.h"

#include <cmath>

#include "engines/cpu/conv/integer_weights.h"
#include "engines/cpu/conv/weight_formats.h"
#include "engines/cpu/conv/winograd_transform.h"
#include "engines/cpu/gemm/layer_kernel.h"
#include "engines/cpu/part.h"

namespace treadle::cpu {
namespace {

// A tile may have this many times the energy of its weakest window, where even noise has 4. The error in that window's
// outputs is then at most about 32 times the usual one, which is still far below 1e-4 of their size.
constexpr float max_energy_ratio = 1024;

// The images are [batch, depth, height, width, channels]. For a transform along one axis that axis is the height, and
// the other axes join the batch or the width.
struct WinogradPlan {
  WindowAxis depth;
  WindowAxis height;
  WindowAxis width;
  int64_t tiles_down;
  int64_t tiles_across;
  int64_t tiles;
  int64_t tile_blocks;
  int64_t filter_parts;
  // A signal turns out to fit one tile, where reading the transformed weights would take longer than the plain ones.
  bool is_direct;
  // The first is that of dense pixels too, and the second 0 for them.
  int64_t input_pitch;
  int64_t output_pitch;
};

// A tile along one axis.
struct TileSide {
  int64_t inputs;
  int64_t taps;

  int64_t outputs() const { return inputs + 1 - taps; }
  // With a dilation of d, a tile takes every d-th pixel, and d tiles interleave.
  int64_t count_along(const WindowAxis& axis) const {
    const int64_t span = outputs() * axis.dilation;
    return axis.output / span * axis.dilation + std::min(axis.output % span, axis.dilation);
  }
  int64_t first_output(const WindowAxis& axis, int64_t tile) const {
    return axis.dilation == 1 ? tile * outputs()
                              : tile / axis.dilation * outputs() * axis.dilation + tile % axis.dilation;
  }
};

// A tile's input in each layer of the window, and its output.
struct TilePlace {
  std::array<ImageTile, winograd::max_layers> inputs;
  ImageTile output;
};

winograd::Layout layout_of(const Node& node) {
  const Value& weights = *node.input(layer_input::weights);
  return winograd::Layout::of(weight_shape(node), weights.format.transform).value_or(winograd::Layout{});
}

class WinogradKernel : public LayerKernel, public ViewTaker, public BandKernel {
 public:
  WinogradKernel(const Node& node, InstructionSet set)
      : LayerKernel(node, set),
        layout_(layout_of(node)),
        down_(layout_.line_axis != 0 ? TileSide{winograd::line::side, layout_.taps} : square_side),
        across_(layout_.line_axis != 0 ? TileSide{1, 1} : square_side),
        micro_kernel_(layout_.is_integer ? find_micro_kernel(set, DType::int16, DType::int16)
                                         : find_micro_kernel(set, DType::float32, DType::float32)),
        transforms_(layout_.line_axis != 0 ? line_winograd_transforms(set) : square_winograd_transforms(set)),
        integer_transforms_(integer_winograd_transforms(set)),
        column_terms_(integer_functions(set).column_terms),
        settings_(node.attributes),
        depth_(layout_.is_integer ? divide_up(layout_.channels, 2) : layout_.depth()),
        layers_(layout_.layers()),
        input_row_(round_up(depth_, panel_width)),
        product_row_(std::min(round_up(layout_.filters, panel_width), block_columns)),
        panel_stride_((layout_.positions + (layout_.is_integer ? 0 : layout_.taps + 1)) * depth_ * panel_width),
        is_staged_(size_of(node.output()->type.dtype) != sizeof(float)),
        block_tiles_(std::min(cached_tiles(), max_tiles(node))) {
    if (layout_.is_integer) weight_sums_ = winograd_weight_sums(layout_, node.input(layer_input::weights)->constant());
    for (int64_t tile = 0; tile < max_block_tiles; ++tile) {
      input_offsets_[tile] = tile * input_row_;
      product_offsets_[tile] = tile * product_row_;
    }
  }

  WorkspaceBound workspace_bound() const override { return {.per_thread = workspace_bytes(block_tiles_)}; }

  bool takes(const Node& node, const Pitches& pitches) const override { return epilogue_takes(node, pitches); }

  bool has_bands(const Node& node) const override {
    return convolves_float_images(node) && layout_.line_axis == 0 && settings_.dilation(0) == 1;
  }

  BandGeometry band_geometry(const Launch& launch) const override {
    return {.height = launch.args<Args>().plan->height, .granule = down_.outputs()};
  }

  void launch_band(const Launch& launch, const Band& band) const override {
    const Call call = call_of(launch, band);
    const WinogradPlan& plan = *call.args.plan;
    const int64_t first = (band.image * plan.tiles_down + band.rows.begin / down_.outputs()) * plan.tiles_across;
    const int64_t count = divide_up(band.rows.size(), down_.outputs()) * plan.tiles_across;
    const int64_t blocks = divide_up(count, divide_up(plan.tiles, plan.tile_blocks));
    for (int64_t block = 0; block < blocks; ++block) {
      convolve(call, Part::of(count, blocks, block).scaled(1, {first, first + count}), {0, layout_.filters},
               reinterpret_cast<float*>(static_cast<std::byte*>(call.args.thread_workspaces) + band.workspace_offset));
    }
  }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(layer_input::x);
    const Window window = settings_.place(x.shape.subspan(2), tiling.input(layer_input::weights).shape.subspan(2));
    const int64_t axis = layout_.line_axis != 0 ? layout_.line_axis : x.rank() - 2;
    const int64_t inner = x.size(axis + 1, x.rank());
    auto& plan = tiling.parameters<WinogradPlan>();
    const int64_t outer = x.size(2, axis);
    plan.depth = layout_.line_axis == 0 && axis > 2 ? window[0] : WindowAxis{.input = outer, .output = outer};
    plan.height = window[axis - 2];
    plan.width = layout_.line_axis != 0 ? WindowAxis{.input = inner, .output = inner} : window.back();
    plan.tiles_down = down_.count_along(plan.height);
    plan.tiles_across = across_.count_along(plan.width);
    plan.tiles = x.dim(0) * plan.depth.output * plan.tiles_down * plan.tiles_across;
    plan.is_direct = layout_.line_axis != 0 && !layout_.is_integer && plan.tiles == x.dim(0);
    plan.input_pitch = pitches_of(tiling).input(layer_input::x, layout_.channels);
    plan.output_pitch = pitches_of(tiling).output(0);
    const int64_t direct_work = std::max(plan.tiles * down_.outputs(), weight_read_work) *
                                std::min(plan.height.input, layout_.window_taps) * layout_.channels * layout_.filters;
    const int64_t threads = tiling.thread_count();
    cut_into_pieces(plan, plan.is_direct ? std::clamp<int64_t>(direct_work / min_piece_work, 1, threads) : threads);
    tiling.set_workspace(0, workspace_bytes(divide_up(plan.tiles, plan.tile_blocks)));
  }

  void launch(Launch& launch) const override {
    const Call call = call_of(launch, {});
    const WinogradPlan& plan = *call.args.plan;
    launch.threads().run(plan.tile_blocks * plan.filter_parts, [&](int64_t piece, int thread) {
      const Part panels =
          Part::of(divide_up(layout_.filters, panel_width), plan.filter_parts, piece % plan.filter_parts);
      convolve(call, Part::of(plan.tiles, plan.tile_blocks, piece / plan.filter_parts),
               panels.scaled(panel_width, {0, layout_.filters}),
               reinterpret_cast<float*>(launch.thread_workspace(call.args.thread_workspaces, thread)));
    });
  }

 private:
  using Args = LayerArgs<WinogradPlan>;

  struct Call {
    const Args& args;
    const void* x;
    Epilogue epilogue;
  };

  static constexpr TileSide square_side{winograd::square::side, winograd::square::taps};
  static constexpr int64_t max_block_tiles = 12 * tile_rows;
  static constexpr int64_t max_tile_inputs = square_side.inputs * square_side.inputs;

  Call call_of(const Launch& launch, const Band& band) const {
    const auto& args = launch.args<Args>();
    return {args, band.input != nullptr ? band.input : args.x, epilogue(args, band, args.plan->output_pitch)};
  }

  int64_t cached_tiles() const {
    // Half of a second-level cache of 1 MiB.
    constexpr int64_t cached_words = int64_t{128} * 1024;
    if (layout_.line_axis != 0)
      return std::clamp(cached_words / (layout_.positions * input_row_), 4 * tile_rows, max_block_tiles);
    // Five rows of tiles take about as long to multiply as the weights take to arrive from memory. With few filters,
    // the transformed tiles are what fills the cache.
    return (layout_.filters < block_columns ? 4 : 5) * tile_rows;
  }

  // Every block of tiles reads the weights again, and every part of the filters transforms the tiles again. This takes
  // the cut that leaves the busiest thread the least to do, counted in products of one tile with one filter.
  void cut_into_pieces(WinogradPlan& plan, int64_t threads) const {
    // Transforming a tile costs as much as this many filters, and reading the weights as much as this many tiles.
    constexpr int64_t transform_filters = 12;
    constexpr int64_t weight_tiles = 3;
    const int64_t min_blocks = divide_up(plan.tiles, block_tiles_);
    const int64_t panels = divide_up(layout_.filters, panel_width);
    int64_t least = INT64_MAX;
    for (int64_t parts = 1; parts <= std::min(threads, panels); ++parts) {
      const int64_t rounds = divide_up(min_blocks * parts, threads);
      const int64_t blocks =
          std::max(std::min(rounds * threads / parts, divide_up(plan.tiles, tile_rows / 2)), min_blocks);
      const int64_t tiles = divide_up(plan.tiles, blocks);
      const int64_t filters = divide_up(panels, parts) * panel_width;
      const int64_t cost = rounds * (tiles * transform_filters + (std::max(tiles, tile_rows) + weight_tiles) * filters);
      if (cost >= least) continue;
      least = cost;
      plan.tile_blocks = blocks;
      plan.filter_parts = parts;
    }
  }

  int64_t max_tiles(const Node& node) const {
    const Type& y = node.output()->type;
    if (y.rank() != 4 || layout_.line_axis != 0) return max_block_tiles;
    const Dim tiles = y.dim(0) * ceil_div(y.dim(2), down_.outputs()) * ceil_div(y.dim(3), across_.outputs());
    return std::max<int64_t>(tiles.range().max, 1);
  }

  // An odd number of cache lines, so that a tile's positions fall into different sets of the cache.
  static int64_t position_stride(int64_t tiles, int64_t row) { return tiles * row | panel_width; }
  int64_t tile_outputs() const { return down_.outputs() * across_.outputs(); }

  // The transformed inputs and their products are followed by staged results, or by a tile to compute directly.
  int64_t workspace_bytes(int64_t tiles) const {
    const int64_t rest = is_staged_ ? tiles * tile_outputs() * layout_.filters : layout_.positions * layout_.depth();
    return (layout_.positions * (position_stride(tiles, input_row_) + position_stride(tiles, product_row_)) + rest) *
           word_bytes;
  }

  void place_tile(const WinogradPlan& plan, int64_t index, TilePlace& tile) const {
    const int64_t row = index / plan.tiles_across;
    const int64_t plane = row / plan.tiles_down;
    const int64_t y = down_.first_output(plan.height, row % plan.tiles_down);
    const int64_t x = across_.first_output(plan.width, index % plan.tiles_across);
    const auto inside = [](int64_t start, int64_t step, int64_t count, int64_t limit) {
      // The usual step needs no division.
      return step == 1 ? steps_inside(start, 1, count, limit) : steps_inside(start, step, count, limit);
    };
    const auto place = [&](int64_t image, int64_t top, int64_t left, int64_t rows, int64_t columns, int64_t height,
                           int64_t width, int64_t pitch) {
      return ImageTile{((image * height + top) * width + left) * pitch,
                       plan.height.dilation * width * pitch,
                       plan.width.dilation * pitch,
                       rows,
                       inside(top, plan.height.dilation, rows, height),
                       inside(left, plan.width.dilation, columns, width)};
    };
    tile.output = place(plane, y, x, down_.outputs(), across_.outputs(), plan.height.output, plan.width.output,
                        plan.output_pitch != 0 ? plan.output_pitch : layout_.filters);
    const int64_t image = plane / plan.depth.output;
    const bool is_line = layout_.line_axis != 0;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const int64_t z = plan.depth.position(plane - image * plan.depth.output, is_line ? 0 : layer);
      tile.inputs[layer] = place(image * plan.depth.input + z,
                                 plan.height.position(y, is_line ? layer * down_.taps : 0), plan.width.position(x, 0),
                                 down_.inputs, across_.inputs, plan.height.input, plan.width.input, plan.input_pitch);
      if (z < 0 || z >= plan.depth.input) tile.inputs[layer].rows = {};
    }
  }

  void convolve(const Call& call, Part tiles, Part filters, float* workspace) const {
    const Transformed inputs{workspace, position_stride(tiles.size(), input_row_)};
    const Transformed products{workspace + layout_.positions * inputs.stride,
                               position_stride(tiles.size(), product_row_)};
    float* const rest = workspace + layout_.positions * (inputs.stride + products.stride);
    const Epilogue& after = call.epilogue;
    std::array<ImageTile, max_block_tiles> outputs;
    size_t count = 0;
    TilePlace tile;
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      place_tile(*call.args.plan, index, tile);
      if (!call.args.plan->is_direct &&
          transform_input(call, tile, {workspace + input_offsets_[count], inputs.stride})) {
        outputs[count++] = tile.output;
      } else {
        convolve_directly(call, tile, filters, rest);
      }
    }
    for (int64_t first = filters.begin; first < filters.end && count > 0; first += block_columns) {
      const Part block{first, std::min(first + block_columns, filters.end)};
      multiply_positions(call.args.weights, inputs, products, count, block,
                         block.end < filters.end ? block.end : filters.begin);
      transform_outputs(call, products, {outputs.data(), count}, block, filters, is_staged_ ? rest : nullptr);
    }
    for (size_t index = 0; index < count && after.tail != nullptr; ++index) {
      run_tail(after, outputs[index], filters, is_staged_ ? rest + index * tile_outputs() * filters.size() : nullptr);
    }
  }

  // Says whether the tile may be computed from its transform.
  bool transform_input(const Call& call, const TilePlace& tile, Transformed target) const {
    if (layout_.is_integer) {
      const int8_t flip = input_dtype() == DType::uint8 ? -128 : 0;
      integer_transforms_.input(static_cast<const int8_t*>(call.x), tile.inputs[0], layout_.channels, flip,
                                signed_zero_point(call.args), target);
      return true;
    }
    const int64_t channels = layout_.channels;
    const auto* const image = static_cast<const float*>(call.x);
    const float* gains =
        static_cast<const float*>(call.args.weights) + (layout_.positions + layout_.taps) * depth_ * panel_width;
    float energy = 0;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      energy += transforms_.input(image, tile.inputs[layer], channels, gains + layer * channels,
                                  {word_at(target.words, layer * channels), target.stride});
    }
    if (!std::isfinite(energy)) return false;
    // A layer with taps to spare reaches beyond the window, so it does not count towards that.
    const int64_t whole_layers = layers_ - (layers_ * layout_.taps > layout_.window_taps ? 1 : 0);
    const auto energy_at = [&](int64_t y, int64_t x) {
      float sum = 0;
      for (int64_t layer = 0; layer < whole_layers; ++layer) {
        const ImageTile& input = tile.inputs[layer];
        if (input.is_inside(y, x))
          sum += transforms_.pixel_energy(image + input.offset_of(y, x), channels, gains + layer * channels);
      }
      return sum;
    };
    const ImageTile& output = tile.output;
    const float needed = energy / max_energy_ratio;
    return has_strong_middle(energy_at, output, needed) || has_strong_windows(energy_at, output, needed);
  }

  // Each window holds one of at most four pixels in the middle of the tile, so it is enough if those are strong.
  template <class Energy>
  bool has_strong_middle(const Energy& energy_at, const ImageTile& output, float needed) const {
    const auto middle = [](TileSide side, int64_t outputs) {
      const int64_t first = std::min(side.taps, outputs) - 1;
      return std::pair{first, outputs > side.taps ? outputs - 1 : first};
    };
    const auto [top, bottom] = middle(down_, output.rows.end);
    const auto [left, right] = middle(across_, output.columns.end);
    const auto is_strong_row = [&, left = left, right = right](int64_t y) {
      return energy_at(y, left) >= needed && (right == left || energy_at(y, right) >= needed);
    };
    return is_strong_row(top) && (bottom == top || is_strong_row(bottom));
  }

  template <class Energy>
  [[gnu::noinline]] bool has_strong_windows(const Energy& energy_at, const ImageTile& output, float needed) const {
    std::array<float, max_tile_inputs> pixels{};
    for (int64_t y = 0; y < down_.inputs; ++y) {
      for (int64_t x = 0; x < across_.inputs; ++x) pixels[y * across_.inputs + x] = energy_at(y, x);
    }
    for (int64_t y = 0; y < output.rows.end; ++y) {
      for (int64_t x = 0; x < output.columns.end; ++x) {
        float window = 0;
        for (int64_t row = y; row < y + down_.taps; ++row) {
          for (int64_t column = x; column < x + across_.taps; ++column) window += pixels[row * across_.inputs + column];
        }
        if (window < needed) return false;
      }
    }
    return true;
  }

  [[gnu::noinline]] void convolve_directly(const Call& call, const TilePlace& tile, Part filters, float* patch) const {
    const int64_t channels = layout_.channels;
    const int64_t patch_row = across_.inputs * channels;
    const int64_t layer_floats = down_.inputs * patch_row;
    std::fill_n(patch, layers_ * layer_floats, 0.0F);
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const ImageTile& input = tile.inputs[layer];
      for (int64_t y = input.rows.begin; y < input.rows.end; ++y) {
        for (int64_t x = input.columns.begin; x < input.columns.end; ++x) {
          std::copy_n(static_cast<const float*>(call.x) + input.offset_of(y, x), channels,
                      patch + layer * layer_floats + y * patch_row + x * channels);
        }
      }
    }
    std::array<Run, winograd::max_layers * square_side.taps * square_side.taps> runs;
    const ImageTile& output = tile.output;
    size_t run_count = 0;
    for (int64_t index = 0; index < layout_.window_taps; ++index) {
      const int64_t layer = index / layout_.taps;
      const int64_t tap = index % layout_.taps;
      // A row of taps that meets only padding adds nothing.
      const IndexRange inside = tile.inputs[layer].rows;
      if (tap / across_.taps >= inside.end || tap / across_.taps + output.rows.end <= inside.begin) continue;
      runs[run_count++] = {layer * layer_floats + tap / across_.taps * patch_row + tap % across_.taps * channels,
                           tap * depth_ + layer * channels};
    }
    Gemm gemm{.kernel = &micro_kernel_,
              .input = patch,
              .weights = word_at(call.args.weights, filters.begin / panel_width * panel_stride_ +
                                                        layout_.positions * depth_ * panel_width),
              .epilogue = call.epilogue,
              .output_offset = output.offset + filters.begin,
              .row_axes = {{{},
                            {},
                            {output.rows.end, patch_row, output.row_stride},
                            {output.columns.end, channels, output.pixel_stride}}},
              .runs = std::span(runs).first(run_count),
              .run_length = channels,
              .columns = filters.size(),
              .panel_stride = panel_stride_};
    gemm.epilogue.bias = word_at(gemm.epilogue.bias, filters.begin);
    multiply(gemm, Threads(1));
  }

  void multiply_positions(const void* weights, Transformed inputs, Transformed products, size_t tiles, Part filters,
                          int64_t next_filter) const {
    const int64_t position_words = depth_ * panel_width;
    Block block{.input_offsets = input_offsets_.data(),
                .output_offsets = product_offsets_.data(),
                .rows = static_cast<int>(tiles),
                .columns = static_cast<int>(round_up(filters.size(), transforms_.lanes)),
                .run_length = depth_,
                .panel_stride = panel_stride_};
    for (int64_t position = 0; position < layout_.positions; ++position) {
      block.input = word_at(inputs.words, position * inputs.stride);
      block.weights = word_at(weights, filters.begin / panel_width * panel_stride_ + position * position_words);
      block.output = word_at(products.words, position * products.stride);
      block.next_weights =
          position + 1 < layout_.positions
              ? position_words
              : (next_filter - filters.begin) / panel_width * panel_stride_ - position * position_words;
      micro_kernel_.compute(block);
    }
  }

  // Staged results lie tile by tile, with `own` filters for each pixel that is inside.
  void transform_outputs(const Call& call, Transformed products, std::span<const ImageTile> tiles, Part filters,
                         Part own, float* staged) const {
    Epilogue head = call.epilogue;
    head.bias = word_at(head.bias, filters.begin);
    if (staged != nullptr) head.output = staged;
    ColumnTerms terms;
    if (layout_.is_integer) {
      column_terms_(integer_columns(call.args, weight_sums_.data()).from(filters.begin), filters.size(),
                    signed_zero_point(call.args), terms);
    }
    for (size_t index = 0; index < tiles.size(); ++index) {
      const Transformed source{word_at(products.words, product_offsets_[index]), products.stride};
      ImageTile tile = tiles[index];
      if (staged != nullptr) {
        tile.offset = static_cast<int64_t>(index) * tile_outputs() * own.size() - own.begin;
        tile.pixel_stride = own.size();
        tile.row_stride = tile.columns.end * own.size();
      }
      tile.offset += filters.begin;
      if (layout_.is_integer) {
        integer_transforms_.output(source, filters.size(), tile, terms.starts.data(),
                                   call.args.weight_scales != nullptr ? terms.scales.data() : nullptr, head);
      } else {
        transforms_.output(source, filters.size(), tile, head);
      }
    }
  }

  static void run_tail(const Epilogue& after, const ImageTile& tile, Part filters, const float* staged) {
    std::array<int64_t, max_tile_inputs> offsets{};
    size_t count = 0;
    for (int64_t y = 0; y < tile.rows.end; ++y) {
      for (int64_t x = 0; x < tile.columns.end; ++x) offsets[count++] = tile.offset_of(y, x);
    }
    after.finish_rows({offsets.data(), count}, filters.begin, filters.size(), staged);
  }

  int16_t signed_zero_point(const Args& args) const {
    return static_cast<int16_t>(input_zero_point(args) - (input_dtype() == DType::uint8 ? 128 : 0));
  }

  winograd::Layout layout_;
  TileSide down_;
  TileSide across_;
  const MicroKernel& micro_kernel_;
  WinogradTransforms transforms_;
  IntegerWinogradTransforms integer_transforms_;
  decltype(IntegerFunctions::column_terms) column_terms_;
  WindowSettings settings_;
  // These are in words: the channels, and one tile at one position before and after the product.
  int64_t depth_;
  int64_t layers_;
  int64_t input_row_;
  int64_t product_row_;
  int64_t panel_stride_;
  bool is_staged_;
  int64_t block_tiles_;
  std::vector<int32_t> weight_sums_;
  std::array<int64_t, max_block_tiles> input_offsets_{};
  std::array<int64_t, max_block_tiles> product_offsets_{};
};

Verdict check_winograd(const Node& node) {
  const Value& weights = *node.input(layer_input::weights);
  const StorageFormat::Transform transform = weights.format.transform;
  if (transform == StorageFormat::Transform::none || !fits_winograd(node, transform))
    return Verdict::no("needs transformed weights");
  const StorageFormat image = StorageFormat::channels_last(weights.type.rank());
  return check_layer_formats(node, image, winograd::format(transform), image);
}

}  // namespace

void add_winograd_kernel(KernelTable& table) {
  table.push_back({std::string(fused_convolution), DType::float32 | DType::int8 | DType::uint8, check_winograd,
                   build_kernel<WinogradKernel>});
}

}  // namespace treadle::cpu
