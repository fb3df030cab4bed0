// LSTM, QuantizedLSTM, GRU and RNN with their usual activations: one GEMM for the inputs of all steps, then one for
// each step.
#include <algorithm>
#include <limits>
#include <optional>

#include "base/fail.h"
#include "engines/cpu/gemm/gemm.h"
#include "engines/cpu/kernel_table.h"
#include "engines/cpu/optimizer.h"
#include "engines/cpu/part.h"
#include "engines/cpu/rnn/cell_functions.h"
#include "engines/cpu/rnn/quantized_gates.h"
#include "ops/neural/sequence/quantized_lstm.h"

namespace treadle::cpu {
namespace {

constexpr int64_t rnn_gates = 1;
constexpr int64_t gru_gates = 3;
constexpr int64_t lstm_gates = 4;
// More weights than this leave the second-level cache in each step, so a group needs rows enough to hide that.
constexpr int64_t resident_weights = 80 << 10;

// Returns 0 for an operator that is not recurrent.
int64_t gate_count(const Node& node) {
  if (node.op() == "LSTM" || node.op() == quantized_lstm) return lstm_gates;
  if (node.op() == "GRU") return gru_gates;
  return node.op() == "RNN" ? rnn_gates : 0;
}

// Stores [directions, gates * size, depth] as the panels of each direction's transpose.
StorageFormat gate_panels(const Node& node) {
  return node.op() == quantized_lstm ? QuantizedGates::format() : StorageFormat{.block_axis = 1, .block = panel_width};
}

// Gives nothing unless the gates of each direction are the same HardSigmoid.
std::optional<HardGate> hard_gate_of(const Node& node) {
  const Texts& names = node.attributes.texts("activations");
  const auto parameter = [&](std::string_view list, size_t direction, float fallback) {
    return direction < node.attributes.reals(list).size() ? node.attributes.reals(list)[direction] : fallback;
  };
  const auto gate = [&](size_t direction) {
    return HardGate{parameter("activation_alpha", direction, 0.2F), parameter("activation_beta", direction, 0.5F)};
  };
  const bool is_shared = node.attributes.text("direction") != "bidirectional" || gate(0) == gate(1);
  return !names.empty() && names[0] == "HardSigmoid" && is_shared ? std::optional(gate(0)) : std::nullopt;
}

Verdict check_recurrent(const Node& node) {
  const Texts& activations = node.attributes.texts("activations");
  const size_t per_direction = std::max<int64_t>(gate_count(node) - 1, 1);
  for (size_t index = 0; index < activations.size(); ++index) {
    const bool is_gate = per_direction > 1 && index % per_direction == 0;
    if (activations[index] != (!is_gate ? "Tanh" : hard_gate_of(node) ? "HardSigmoid" : "Sigmoid"))
      return Verdict::no("has only the default activations, and HardSigmoid for gates");
  }
  if (gate_count(node) == lstm_gates && node.attributes.flag("input_forget"))
    return Verdict::no("does not couple gates");
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    const Value* input = node.input(index);
    const bool is_weights = index == 1 || index == 2;
    if (is_weights && input->type.rank() != 3) return Verdict::no("needs weights of a known rank");
    if (node.op() == quantized_lstm && (is_weights || index >= lstm_scales_input(1)) && !input->is_constant()) {
      return Verdict::no("needs constant weights, scales and zero points");
    }
    if (input != nullptr && !input->format.is_plain() && !(is_weights && input->format == gate_panels(node))) {
      return Verdict::no("cannot read the format " + input->format.name());
    }
  }
  const bool is_plain = std::ranges::all_of(node.outputs(), [](const Value* y) { return y->format.is_plain(); });
  return is_plain ? Verdict::yes() : Verdict::no("writes only plain outputs");
}

class RecurrentKernel : public Kernel {
 public:
  RecurrentKernel(const Node& node, InstructionSet set)
      : set_(set),
        micro_kernel_(find_micro_kernel(set, DType::float32, DType::float32)),
        functions_(cell_functions(set)),
        gates_(gate_count(node)),
        clip_(node.attributes.has("clip") ? node.attributes.real("clip") : std::numeric_limits<float>::infinity()),
        hard_gate_(hard_gate_of(node)),
        is_batch_first_(node.attributes.flag("layout")),
        is_reverse_(node.attributes.text("direction") == "reverse"),
        resets_hidden_(gates_ == gru_gates && !node.attributes.flag("linear_before_reset")),
        packs_weights_(node.op() != quantized_lstm && node.input(1)->format.is_plain()),
        packs_recurrence_(node.op() != quantized_lstm && node.input(2)->format.is_plain()) {
    if (node.op() == quantized_lstm) quantized_ = {{node, 1, set}, {node, 2, set}};
    bound_.per_thread = thread_workspace_bytes();
    const Type& x = node.input(0)->type;
    if (x.rank() != 3) return;
    const Type& recurrence = node.input(2)->type;
    const auto parts =
        workspace_parts(x.dim(is_batch_first_ ? 1 : 0), x.dim(is_batch_first_ ? 0 : 1), x.dim(2), recurrence.dim(2));
    for (const Dim floats : parts) bound_.shared = bound_.shared + recurrence.dim(0) * floats * sizeof(float);
  }

  std::string args_format() const override {
    return std::string("{i0}{i1}{i2}{i3}{i4}{i5}") + (gates_ == lstm_gates ? "{i6}{i7}" : "{#0}{#0}") + "{ws0}{ws1}{t}";
  }
  WorkspaceBound workspace_bound() const override { return bound_; }

  void tile(Tiling& tiling) const override {
    const TensorView x = tiling.input(0);
    auto& sizes = tiling.parameters<Sizes>();
    sizes = {x.dim(is_batch_first_ ? 1 : 0), x.dim(is_batch_first_ ? 0 : 1), x.dim(2), tiling.input(2).dim(0),
             tiling.input(2).dim(2)};
    const auto parts = workspace_parts(sizes.steps, sizes.batch, sizes.width, sizes.hidden);
    for (size_t part = 0; part < parts.size(); ++part)
      sizes.starts[part + 1] = sizes.starts[part] + parts[part].value();
    share_out(sizes, tiling.thread_count());
    tiling.set_workspace((sizes.is_side_by_side ? sizes.directions : 1) * sizes.starts.back() * sizeof(float),
                         thread_workspace_bytes());
  }

  void launch(Launch& launch) const override {
    const Args& args = launch.args<Args>();
    for (int64_t item = 0; args.lengths != nullptr && item < args.sizes->batch; ++item) {
      if (args.lengths[item] < 0 || args.lengths[item] > args.sizes->steps) {
        fail<KernelError>("sequence_lens holds {}, but X has {} steps", args.lengths[item], args.sizes->steps);
      }
    }
    const Sizes& sizes = *args.sizes;
    std::array<Gemm, 2> states;
    for (int64_t index = 0; index < sizes.directions; ++index) {
      Direction direction{launch, args, index, launch.threads(), 0, {0, sizes.batch}};
      multiply_inputs(direction);
      states[index] = gate_gemm(direction, true);
      if (sizes.step_threads == 1) direction.threads = launch.threads().alone();
      if (!sizes.is_side_by_side) run_steps(direction, states[index], /*may_cancel=*/true);
    }
    if (!sizes.is_side_by_side) return;
    launch.threads().run(sizes.directions * sizes.groups, [&](int64_t piece, int thread) {
      const int64_t index = piece / sizes.groups;
      run_steps({launch, args, index, Threads(sizes.step_threads), static_cast<int>(piece) * sizes.step_threads,
                 cpu::Part::of(sizes.batch, sizes.groups, piece % sizes.groups)},
                states[index], /*may_cancel=*/thread == 0);
    });
  }

 private:
  enum Part : uint8_t {
    weight_panels,
    recurrence_panels,
    quantized_rows,
    from_input,
    from_state,
    hidden,
    memory,
    part_count
  };

  struct Sizes {
    int64_t steps;
    int64_t batch;
    int64_t width;
    int64_t directions;
    int64_t hidden;
    // The offsets of the workspace's parts, in floats.
    std::array<int64_t, part_count + 1> starts = {};
    // Whether the directions, and the groups that the batch is cut into, take their steps on threads of their own. Each
    // direction then has a workspace of its own.
    bool is_side_by_side = false;
    int64_t groups = 1;
    // How many threads share one step of one group.
    int step_threads = 1;
  };

  struct Args {
    const float* x;
    const void* weights;
    const void* recurrence;
    const float* bias;
    const int32_t* lengths;
    const float* initial_hidden;
    const float* initial_memory;
    const float* peepholes;
    float* workspace;
    void* thread_workspaces;
    const Sizes* sizes;
  };

  // One direction of some items of a launch, and the threads that compute it, which are numbered from `first_thread`.
  struct Direction {
    const Launch& launch;
    const Args& args;
    int64_t index;
    Threads threads;
    int first_thread;
    cpu::Part items;

    float* part(Part which) const {
      return args.workspace + (args.sizes->is_side_by_side ? index * args.sizes->starts.back() : 0) +
             args.sizes->starts[which];
    }
  };

  struct QuantizedWeights {
    QuantizedGates input;
    QuantizedGates state;
  };

  // Directions and items need not wait for one another, so threads share them out first. Threads that share a step wait
  // after it, which pays only where it is large, and the less the more threads there are.
  void share_out(Sizes& sizes, int threads) const {
    const int64_t weights = gates_ * sizes.hidden * sizes.hidden;
    const bool is_resident = weights <= resident_weights;
    const auto step_work = [&](int64_t rows) { return std::max<int64_t>(rows, is_resident ? 2 : 4) * weights; };
    const int64_t worthy_pieces = saturating_multiply(step_work(sizes.batch), sizes.steps) / min_piece_work;
    if (threads == 1 || worthy_pieces == 0) return;
    const int64_t max_groups = std::min(threads / sizes.directions, worthy_pieces);
    sizes.groups = std::clamp<int64_t>(sizes.batch / (is_resident ? 1 : tile_rows), 1, max_groups);
    sizes.is_side_by_side = sizes.directions * sizes.groups > 1;
    if (step_work(divide_up(sizes.batch, sizes.groups)) >= min_piece_work * (1 + threads / 16))
      sizes.step_threads = static_cast<int>(threads / (sizes.directions * sizes.groups));
  }

  int64_t thread_workspace_bytes() const {
    return quantized_ ? std::max(quantized_->input.thread_workspace_bytes(), quantized_->state.thread_workspace_bytes())
                      : 0;
  }

  // Gives the size of each part in floats, in whole cache lines. A GRU keeps its reset hidden state where an LSTM keeps
  // its memory.
  std::array<Dim, part_count> workspace_parts(Dim steps, Dim batch, Dim width, Dim size) const {
    const Dim columns = gates_ * size;
    const Dim padded = ceil_div(columns, panel_width) * panel_width;
    std::array<Dim, part_count> parts{
        packs_weights_ ? padded * width : 0,
        packs_recurrence_ ? padded * size : 0,
        quantized_ ? quantized_->input.scratch_size(steps * batch) + quantized_->state.scratch_size(batch) : 0,
        steps * batch * columns,
        batch * columns,
        batch * size,
        batch * size};
    for (Dim& part : parts) part = ceil_div(part, panel_width) * panel_width;
    return parts;
  }

  // Gives a GEMM with the bias of W or of R, and with their panels if they are floats. Those that the model does not
  // hold packed are packed into the workspace.
  Gemm gate_gemm(const Direction& direction, bool is_recurrent) const {
    const Args& args = direction.args;
    const Sizes& sizes = *args.sizes;
    const int64_t depth = is_recurrent ? sizes.hidden : sizes.width;
    const int64_t columns = gates_ * sizes.hidden;
    Gemm gemm = Gemm::of_matrices(micro_kernel_, (is_recurrent ? 1 : sizes.steps) * sizes.batch, depth, columns);
    gemm.input = is_recurrent ? direction.part(hidden) : args.x;
    gemm.weights = is_recurrent ? args.recurrence : args.weights;
    gemm.epilogue.bias = word_at(args.bias, (2 * direction.index + (is_recurrent ? 1 : 0)) * columns);
    gemm.epilogue.output = direction.part(is_recurrent ? from_state : from_input);
    if (is_recurrent ? packs_recurrence_ : packs_weights_) {
      float* room = direction.part(is_recurrent ? recurrence_panels : weight_panels);
      pack_panels(set_, static_cast<const float*>(gemm.weights) + direction.index * depth * columns, depth, columns, 1,
                  depth, room);
      gemm.weights = room;
    } else if (!quantized_) {
      gemm.weights = word_at(gemm.weights, direction.index * packed_size(depth, columns));
    }
    return gemm;
  }

  // Computes a `gate_gemm` in 8 bits.
  static void multiply_quantized(const Direction& direction, const QuantizedGates& gates, const Gemm& gemm) {
    float* const scratch = direction.part(quantized_rows) + gates.scratch_size(direction.items.begin).value();
    std::byte* const workspace =
        direction.launch.thread_workspace(direction.args.thread_workspaces, direction.first_thread);
    gates.multiply({gemm.weights, direction.index, static_cast<const float*>(gemm.input), gemm.rows(),
                    gemm.epilogue.bias, static_cast<float*>(gemm.epilogue.output), scratch, workspace,
                    direction.launch.thread_workspace(workspace, 1) - workspace},
                   direction.threads);
  }

  void multiply_inputs(const Direction& direction) const {
    const Gemm gemm = gate_gemm(direction, false);
    quantized_ ? multiply_quantized(direction, quantized_->input, gemm) : multiply(gemm, direction.threads);
  }

  // Where an item's state lies in the initial and final states.
  int64_t state_offset(const Sizes& sizes, int64_t direction, int64_t item) const {
    return (is_batch_first_ ? item * sizes.directions + direction : direction * sizes.batch + item) * sizes.hidden;
  }

  // `states` is the direction's `gate_gemm` of R, for the whole batch.
  void run_steps(const Direction& direction, Gemm states, bool may_cancel) const {
    const Args& args = direction.args;
    const Sizes& sizes = *args.sizes;
    const int64_t size = sizes.hidden;
    const cpu::Part items = direction.items;
    for (const auto& [initial, part] : {std::pair{args.initial_hidden, hidden}, {args.initial_memory, memory}}) {
      if (initial == nullptr) std::fill_n(direction.part(part) + items.begin * size, items.size() * size, 0.0F);
      for (int64_t item = items.begin; initial != nullptr && item < items.end; ++item) {
        std::copy_n(initial + state_offset(sizes, direction.index, item), size, direction.part(part) + item * size);
      }
    }
    states.row_axes.back().count = items.size();
    states.input = direction.part(hidden) + items.begin * size;
    states.epilogue.output = direction.part(from_state) + items.begin * gates_ * size;
    const Launch& launch = direction.launch;
    constexpr int64_t steps_between_checks = 16;
    for (int64_t count = 0; count < sizes.steps; ++count) {
      if (may_cancel && (count + 1) % steps_between_checks == 0) launch.check_cancelled();
      run_step(direction, states, is_reverse_ || direction.index == 1 ? sizes.steps - 1 - count : count);
    }
    for (const auto& [last, part] : {std::pair{launch.output(1), hidden}, {launch.output(2), memory}}) {
      for (int64_t item = items.begin; last && item < items.end; ++item) {
        // A row of length 0 ends with zeros, not with its initial state.
        const bool is_empty = (args.lengths != nullptr ? args.lengths[item] : sizes.steps) == 0;
        if (is_empty) std::fill_n(direction.part(part) + item * size, size, 0.0F);
        std::copy_n(direction.part(part) + item * size, size,
                    last.as<float>() + state_offset(sizes, direction.index, item));
      }
    }
  }

  int64_t token_of(const Sizes& sizes, int64_t step, int64_t item) const {
    return is_batch_first_ ? item * sizes.steps + step : step * sizes.batch + item;
  }

  Cell cell_of(const Direction& direction, int64_t step, int64_t item) const {
    const Sizes& sizes = *direction.args.sizes;
    const int64_t size = sizes.hidden;
    Cell cell{size, clip_, direction.part(from_input) + token_of(sizes, step, item) * gates_ * size,
              direction.part(from_state) + item * gates_ * size, direction.part(hidden) + item * size};
    cell.hard_gate = hard_gate_ ? &*hard_gate_ : nullptr;
    return cell;
  }

  // The first of the columns starts a panel.
  static void multiply_columns(const Direction& direction, Gemm states, const void* input, cpu::Part columns) {
    states.input = input;
    states.weights = word_at(states.weights, columns.begin * states.run_length);
    states.epilogue.bias = word_at(states.epilogue.bias, columns.begin);
    states.output_offset = columns.begin;
    states.columns = columns.size();
    multiply(states, direction.threads);
  }

  // Weights that overflow the second-level cache are read forwards and backwards in turn, so that each step starts with
  // those that the last one left there.
  static void multiply_state(const Direction& direction, const Gemm& states, int64_t step) {
    constexpr int64_t stretch_words = 24 << 10;
    const int64_t words = packed_size(states.run_length, states.columns);
    if (direction.threads.count() > 1 || words <= resident_weights || step % 2 == 0)
      return multiply(states, direction.threads);
    const int64_t width = round_up(divide_up(stretch_words, states.run_length), block_columns);
    for (int64_t first = (states.columns - 1) / width * width; first >= 0; first -= width)
      multiply_columns(direction, states, states.input, {first, std::min(first + width, states.columns)});
  }

  // A GRU's last gate multiplies the state as the gate before it resets it. The second product starts on a panel, and
  // the first is repeated where that lies among the other gates.
  void multiply_reset_state(const Direction& direction, const Gemm& states, int64_t step) const {
    const Args& args = direction.args;
    const int64_t size = args.sizes->hidden;
    multiply_columns(direction, states, states.input, {0, 2 * size});
    for (int64_t item = direction.items.begin; item < direction.items.end; ++item) {
      functions_.gru_reset(cell_of(direction, step, item), direction.part(memory) + item * size);
    }
    const int64_t panel = 2 * size / panel_width * panel_width;
    multiply_columns(direction, states, direction.part(memory) + direction.items.begin * size, {panel, 3 * size});
    multiply_columns(direction, states, states.input, {panel, 2 * size});
  }

  void run_step(const Direction& direction, const Gemm& states, int64_t step) const {
    const Args& args = direction.args;
    const Sizes& sizes = *args.sizes;
    const int64_t size = sizes.hidden;
    if (quantized_) {
      multiply_quantized(direction, quantized_->state, states);
    } else {
      resets_hidden_ ? multiply_reset_state(direction, states, step) : multiply_state(direction, states, step);
    }
    const float* peepholes = args.peepholes != nullptr ? args.peepholes + direction.index * 3 * size : nullptr;
    auto* const y = direction.launch.output(0).as<float>();
    const int64_t grain = divide_up(min_row_piece, gates_ * size);
    direction.threads.run_ranges(direction.items.size(), grain, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t item = direction.items.begin + begin; item < direction.items.begin + end; ++item) {
        const Cell cell = cell_of(direction, step, item);
        const bool is_active = args.lengths == nullptr || step < args.lengths[item];
        if (is_active && gates_ == lstm_gates) functions_.lstm(cell, direction.part(memory) + item * size, peepholes);
        if (is_active && gates_ == gru_gates) functions_.gru(cell, !resets_hidden_);
        if (is_active && gates_ == rnn_gates) functions_.rnn(cell);
        if (y == nullptr) continue;
        const int64_t row = is_batch_first_ ? token_of(sizes, step, item) * sizes.directions + direction.index
                                            : (step * sizes.directions + direction.index) * sizes.batch + item;
        is_active ? std::copy_n(cell.hidden, size, y + row * size) : std::fill_n(y + row * size, size, 0.0F);
      }
    });
  }

  InstructionSet set_;
  const MicroKernel& micro_kernel_;
  CellFunctions functions_;
  int64_t gates_;
  float clip_;
  std::optional<HardGate> hard_gate_;
  bool is_batch_first_;
  bool is_reverse_;
  bool resets_hidden_;
  bool packs_weights_;
  bool packs_recurrence_;
  std::optional<QuantizedWeights> quantized_;
  WorkspaceBound bound_;
};

}  // namespace

void add_recurrent_kernels(KernelTable& table) {
  for (const char* op : {"LSTM", "QuantizedLSTM", "GRU", "RNN"}) {
    table.push_back({.op = op, .check = check_recurrent, .build = build_kernel<RecurrentKernel>});
  }
}

void pack_recurrent_weights(Graph& partition) {
  for (Node& node : partition.nodes()) {
    if (gate_count(node) == 0) continue;
    for (const size_t index : {1, 2}) {
      const Value* weights = node.input(index);
      if (!weights->is_constant()) continue;
      // The packed weights are a value of their own, since other nodes may read the plain one.
      Value* packed = partition.add_constant(weights->constant(), weights->name);
      packed->format = gate_panels(node);
      node.set_input(index, packed);
    }
  }
}

}  // namespace treadle::cpu
