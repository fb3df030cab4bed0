// Runs element-wise operators over tiles that fit the L1 cache, in the order in which the output is stored.
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "engine_interface/strided_views.h"
#include "engines/cpu/elementwise/operand_axes.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/movement/copy_loops.h"
#include "treadle/extend/strides.h"

namespace treadle::cpu {
namespace {

// A handful of tiles of this size fill the L1 cache.
constexpr int64_t tile_bytes = 4096;
// This many elements times instructions are worth a thread's while.
constexpr int64_t chain_grain = 8192;
// A tile of this many rows uses whole cache lines of an input that is contiguous down the columns.
constexpr int64_t transposed_rows = 16;

// The last two axes make a plane, which is cut into tiles. A tile of several rows is as wide as the plane, so it is
// contiguous in the output, unless an input is stored the other way round.
struct ChainTiling {
  // One call of one function computes the whole output.
  bool is_direct;
  // A tile is not contiguous in the output, so it is copied there from a buffer of its own.
  bool is_staged;
  int64_t rank;
  int64_t tile_rows;
  int64_t tile_columns;
  int64_t tiles_down;
  int64_t tiles_across;
  int64_t tile_count;
  // A bit for each slot that holds one element for a whole tile, and for each input that must be copied to be
  // contiguous.
  uint64_t scalars;
  uint64_t copied;

  // A table follows this struct in memory: for each axis, its size and then each input's stride.
  const int64_t* axes() const { return reinterpret_cast<const int64_t*>(this + 1); }
  int64_t* axes() { return reinterpret_cast<int64_t*>(this + 1); }
};

struct ChainArgs {
  const ChainTiling* tiling;
  void* workspace;
  std::byte* output;
  // The block holds only as many of these as the node has inputs.
  const std::byte* inputs[max_chain_inputs];
};

bool has_bit(uint64_t bits, size_t position) { return ((bits >> position) & 1U) != 0; }

uint32_t scalars_of(const Instruction& instruction, uint64_t scalar_slots) {
  uint32_t scalars = 0;
  for (size_t index = 0; index < max_step_operands; ++index) {
    scalars |= static_cast<uint32_t>(has_bit(scalar_slots, instruction.operands[index])) << index;
  }
  return scalars;
}

class ChainKernel : public Kernel, public ViewTaker {
 public:
  ChainKernel(const Node& node, InstructionSet set)
      : program_(lower_chain(node, set).value_or(ChainProgram{})),
        declared_inputs_(node.definition().inputs.size()),
        output_size_(static_cast<int64_t>(size_of(node.output()->type.dtype))),
        copy_output_(copy_loops_for(output_size_, set).copy_plane) {
    for (const Value* input : node.inputs()) {
      const size_t size = input != nullptr ? size_of(input->type.dtype) : 1;
      inputs_.push_back({static_cast<int64_t>(size), copy_loops_for(size, set).copy_plane});
    }
  }

  std::string args_format() const override {
    std::string format = "{t}{ws1}{o0}";
    for (size_t slot = 0; slot < declared_inputs_; ++slot) format += "{i" + std::to_string(slot) + "*}";
    return format;
  }
  WorkspaceBound workspace_bound() const override { return {.per_thread = buffer_bytes()}; }
  bool may_overwrite(size_t /*input*/) const override { return true; }
  bool takes(const Node& /*node*/, const Pitches& pitches) const override { return pitches.output(0) == 0; }

  void tile(Tiling& tiling) const override {
    const AxisTable axes = merged_axes(tiling, tiling.output(0).shape);
    auto& plan = tiling.parameters<ChainTiling>(axes.size() * sizeof(int64_t));
    std::copy(axes.begin(), axes.end(), plan.axes());
    plan.rank = static_cast<int64_t>(axes.size() / axis_width());
    const int64_t* columns = axes.end() - axis_width();
    const int64_t* rows = columns - axis_width();
    const int64_t total = tiling.output(0).size();

    const int64_t capacity = tile_bytes / static_cast<int64_t>(program_.max_element_size);
    int64_t min_rows = 1;
    for (size_t input = 0; input < inputs_.size(); ++input) {
      if (rows[1 + input] == 1 && columns[1 + input] > 1) min_rows = std::min(rows[0], transposed_rows);
    }
    plan.tile_columns = std::min(columns[0], capacity / min_rows);
    plan.tile_rows = std::min(rows[0], capacity / plan.tile_columns);
    plan.is_staged = plan.tile_rows > 1 && plan.tile_columns < columns[0];
    plan.tiles_across = divide_up(columns[0], plan.tile_columns);
    plan.tiles_down = divide_up(rows[0], plan.tile_rows);
    plan.tile_count = total / (rows[0] * columns[0]) * plan.tiles_down * plan.tiles_across;
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const int64_t step = columns[1 + input];
      const bool is_flat =
          plan.tile_rows == 1 || (rows[1 + input] == step * columns[0] && (step == 0 || !plan.is_staged));
      if (!is_flat || step > 1) {
        plan.copied |= uint64_t{1} << input;
      } else if (step == 0) {
        plan.scalars |= uint64_t{1} << input;
      }
    }
    const bool needs_buffers = program_.instructions.size() > 1 || plan.copied != 0;
    plan.is_direct = !needs_buffers && columns[0] == total && (total < 2 * chain_grain || tiling.thread_count() == 1);
    tiling.set_workspace(0, needs_buffers ? buffer_bytes() : 0);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<ChainArgs>();
    const ChainTiling& plan = *args.tiling;
    if (!plan.is_direct) return launch_tiles(launch);
    const Instruction& only = program_.instructions.front();
    only.function({{args.inputs[only.operands[0]], args.inputs[only.operands[1]], args.inputs[only.operands[2]]},
                   args.output,
                   plan.axes()[axis_width()],
                   scalars_of(only, plan.scalars),
                   only.settings});
  }

 private:
  struct Input {
    int64_t element_size;
    PlaneCopy* copy;
  };

  // There is a buffer for each slot, and a last one for a staged tile.
  size_t buffer_bytes() const { return (program_.slot_count + 1) * tile_bytes; }
  size_t axis_width() const { return 1 + inputs_.size(); }

  [[gnu::noinline]] void launch_tiles(Launch& launch) const {
    const auto& args = launch.args<ChainArgs>();
    const ChainTiling& plan = *args.tiling;
    const int64_t work = plan.tile_rows * plan.tile_columns * std::ssize(program_.instructions);
    launch.threads().run_ranges(plan.tile_count, divide_up(chain_grain, work),
                                [&](int64_t begin, int64_t end, int thread) {
                                  run_tiles(args, begin, end, launch.thread_workspace(args.workspace, thread));
                                });
  }

  void run_tiles(const ChainArgs& args, int64_t begin, int64_t end, std::byte* buffers) const {
    const ChainTiling& plan = *args.tiling;
    const int64_t* rows = plan.axes() + (plan.rank - 2) * axis_width();
    const int64_t* columns = rows + axis_width();
    const void* slots[max_chain_slots];
    // Where each input's part of the plane begins.
    int64_t origins[max_chain_inputs];
    // What each input's buffer holds: an operand that repeats from tile to tile is copied once.
    struct {
      const std::byte* source;
      int64_t height;
      int64_t width;
    } held[max_chain_inputs];
    for (size_t input = 0; input < inputs_.size(); ++input) held[input] = {nullptr, 0, 0};

    int64_t plane = 0;
    int64_t row = 0;
    int64_t column = 0;
    if (begin > 0) {
      plane = begin / (plan.tiles_down * plan.tiles_across);
      row = begin / plan.tiles_across % plan.tiles_down * plan.tile_rows;
      column = begin % plan.tiles_across * plan.tile_columns;
    }
    for (int64_t tile = begin; tile < end; ++tile) {
      if (tile == begin || (row == 0 && column == 0)) {
        locate_operands(plan.axes(), plan.rank - 2, plane, std::span(origins, inputs_.size()));
      }
      const int64_t height = std::min(plan.tile_rows, rows[0] - row);
      const int64_t width = std::min(plan.tile_columns, columns[0] - column);
      for (size_t input = 0; input < inputs_.size(); ++input) {
        const int64_t offset = origins[input] + row * rows[1 + input] + column * columns[1 + input];
        const std::byte* source = args.inputs[input] + offset * inputs_[input].element_size;
        slots[input] = source;
        if (!has_bit(plan.copied, input)) continue;
        std::byte* buffer = buffers + input * tile_bytes;
        slots[input] = buffer;
        if (held[input].source == source && held[input].height >= height && held[input].width == width) continue;
        inputs_[input].copy({height, rows[1 + input], width}, {width, columns[1 + input], 1}, source, buffer);
        held[input] = {source, height, width};
      }
      std::byte* output = args.output + ((plane * rows[0] + row) * columns[0] + column) * output_size_;
      std::byte* stage = buffers + program_.slot_count * tile_bytes;
      run_instructions(slots, plan.scalars, buffers, plan.is_staged ? stage : output, height * width);
      if (plan.is_staged) copy_output_({height, width, columns[0]}, {width, 1, 1}, stage, output);

      column += width;
      if (column < columns[0]) continue;
      column = 0;
      row += height;
      if (row < rows[0]) continue;
      row = 0;
      ++plane;
    }
  }

  void run_instructions(const void** slots, uint64_t scalars, std::byte* buffers, void* output, int64_t count) const {
    for (const Instruction& instruction : program_.instructions) {
      const auto& [a, b, c] = instruction.operands;
      void* result = &instruction == &program_.instructions.back() ? output : buffers + instruction.result * tile_bytes;
      instruction.function(
          {{slots[a], slots[b], slots[c]}, result, count, scalars_of(instruction, scalars), instruction.settings});
      slots[instruction.result] = result;
    }
  }

  ChainProgram program_;
  size_t declared_inputs_;
  int64_t output_size_;
  PlaneCopy* copy_output_;
  std::vector<Input> inputs_;
};

Verdict check_chain(const Node& node) {
  if (!lower_chain(node, InstructionSet::baseline)) return Verdict::no("no kernel for these element types");
  return check_permuted_formats(node);
}

}  // namespace

void add_chain_kernels(KernelTable& table) {
  table.push_back({"FusedChain", chain_dtypes("Cast"), check_chain, build_kernel<ChainKernel>});
  for (const std::string_view op : chain_operators()) {
    table.push_back({std::string(op), chain_dtypes(op), check_chain, build_kernel<ChainKernel>});
  }
}

}  // namespace treadle::cpu
