// A loaded model as a flat list of pre-resolved steps. It is immutable and shared; all that changes is in the executor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine_interface/band_kernel.h"
#include "engine_interface/bindings.h"
#include "engine_interface/strided_views.h"
#include "graph/findings.h"
#include "graph/model_graph.h"
#include "shape/expression.h"

namespace treadle {

using Index = int32_t;
inline constexpr Index none = -1;
// The first memory space and the first stream are the host's.
inline constexpr Index host = 0;

// A value in one memory space. A view shares the buffer of its source; a copy on a device shares the shape slot.
struct Operand {
  Index shape = none;
  Index buffer = none;
  DType dtype = DType::undefined;

  explicit operator bool() const { return shape != none; }
};

// Holds a value's shape during a run.
struct ShapeSlot {
  const Value* value = nullptr;
  // The shape tasks that must run again when it changes.
  std::vector<Index> readers = {};
};

struct Buffer {
  enum class Kind : uint8_t {
    constant,   // in the model file, or uploaded at load
    input,      // the caller's
    output,     // the caller's, allocated when the run starts
    scalars,    // a session's own few bytes, which keep their contents between runs
    temporary,  // not yet decided among the following
    arena,      // at an offset that is worked out when the run starts
    pooled,     // in a block that grows when it must
    part,       // inside the output of a Concat, or the input of a Split or a Slice
    merged,     // the same as `parent`
  };

  Kind kind = Kind::temporary;
  Index space = host;
  // Its size is the largest of these. In the arena they are all known when a run starts.
  Dims sizes = {};
  // The value whose rank, and so size, is not known at load, if one is stored here.
  const Value* unsized = nullptr;
  // The first and last steps during which it must keep its contents. `first` is `none` if it keeps them between runs.
  Index first = none;
  Index last = none;
  // The loop whose carried value it holds.
  Index loop = none;

  const void* constant = nullptr;
  Index block = none;
  Index parent = none;
  // A part's offset is within its parent, and that of scalars is within the session's scalar memory.
  Dim offset = 0;
  // It is not 0 for a part that is a strided view.
  int64_t pitch = 0;
  std::vector<Index> parts = {};
  // These buffers lie directly beneath it in the arena.
  std::vector<Index> beneath = {};
  // The places in the argument blocks that hold its address.
  std::vector<uint32_t> sites = {};
};

// An allocation that grows on demand. Pooled buffers that are never alive together share a block.
struct Block {
  Index space = host;
  std::vector<Index> buffers = {};
  // The most that it can need; `Interval::highest` if there is no limit.
  int64_t bound = 0;
  // A workspace holds the kernels' scratch memory. With `is_per_thread` it has a part for each thread.
  bool is_workspace = false;
  bool is_per_thread = false;
};

// When a node's work is done.
enum class Recurrence : uint8_t {
  always,     // in every run, since it has an effect or draws random numbers
  if_read,    // in each run that needs one of its results
  once,       // it reads constants alone, and the session keeps its results
  on_demand,  // it reads constants alone, and serves only work that is done once
};

// The shape work of one node. It is skipped while its inputs' shapes and watched values stay the same.
struct ShapeTask {
  const Node* node = nullptr;
  Index step = none;
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};
  // The expressions that its dimensions and checks need, apart from those that are evaluated when a run starts.
  std::vector<const Expression*> program = {};
  // For each input whose value the run-time shape rule reads, this holds the host's copy.
  std::vector<Operand> watched = {};
  bool runs_rule = false;
  // The task is shape arithmetic, so it writes the outputs' elements itself and there is no kernel.
  bool fills = false;
  // Its output is its first input's memory.
  bool is_view = false;
  // The outputs' shapes depend on data, so the kernel reports them.
  bool reports = false;
  Recurrence recurrence = Recurrence::if_read;
};

// Hands a value to another operand, copying unless the two share their buffer.
struct Move {
  Operand from;
  Operand to;
  // For a stacked output: the slot that holds the shape of its rows.
  Index row_shape = none;
};

// One If, Case, While or Loop.
struct Construct {
  const Node* node = nullptr;
  Index parent = none;
  bool is_pure = true;
  // The shape slots of the node's outputs.
  std::vector<Index> results = {};
  // A Loop's trip count and first condition, if it has them, and the body's first two parameters.
  Operand trip_count = {};
  Operand first_condition = {};
  Operand iteration = {};
  Operand condition = {};
  // A loop's steps. Those between the switch and the pivot are invariant, and run in the first iteration only.
  Index repeat = none;
  Index choose = none;
  Index pivot = none;
  Index next = none;
  Index exit = none;
  // These expressions give the shapes of the stacked outputs when a loop runs no iteration.
  std::vector<const Expression*> program = {};
};

// A place in an argument block that holds an operand's shape.
struct ShapeSite {
  uint32_t site = 0;
  bool is_input = true;
  size_t position = 0;
};

struct Step {
  enum class Kind : uint8_t {
    launch,     // runs a kernel
    shapes,     // only does its shape tasks
    copy,       // queues a copy between memory spaces
    keep,       // keeps a value alive on the host, for an observer to read
    fail,       // raises the error of a subgraph that can only fail
    condition,  // works out the choice of branch, or whether a loop goes on
    choose,     // jumps to the chosen target
    pivot,      // starts a branch or a body
    done,       // hands over a branch's results and jumps to the join
    join,       // goes on after whichever branch ran
    enter,      // hands over the initial carried values
    append,     // stacks an iteration's rows
    next,       // hands over the next carried values and jumps back
    exit,       // gives the stacked outputs their shapes
  };
  // What a condition step looks at.
  enum class Test : uint8_t { none, single_element, any_tensor, case_index, loop_state };

  Kind kind = Kind::shapes;
  Test test = Test::none;
  const Node* node = nullptr;
  // The construct that a control step belongs to, or the innermost around any other.
  Index construct = none;
  // The shape tasks in [first_task, end_task) run first. Views have no step, so theirs are here too. A launch's own is
  // last.
  Index first_task = 0;
  Index end_task = 0;
  // A condition's value, or the next condition of a Loop. Without a buffer, only its shape is read.
  Operand selector = {};
  std::vector<Move> moves = {};
  std::vector<Index> targets = {};
  const Failure* failure = nullptr;

  const Engine* engine = nullptr;
  Task task = {};
  uint32_t args = 0;
  std::vector<uint32_t> tiling_sites = {};
  std::vector<ShapeSite> shape_sites = {};
  WorkspaceBound workspace = {};
  // Whether the argument block holds the address of a workspace. Otherwise any workspace is scratch memory.
  bool has_workspace_argument = false;
  std::vector<Index> queues = {};
  Pitches pitches = {};
  // It is one of a `BandChain`.
  bool is_chained = false;

  Index stream = host;
  // Before the step, the host waits for these streams, and the step's stream waits for these events. After the step,
  // its stream records `event`.
  std::vector<Index> awaited_streams = {};
  std::vector<Index> awaited_events = {};
  Index event = none;
};

struct StreamPlan {
  Index space = host;
  Index shared_workspace = none;
  Index thread_workspace = none;
};

// Consecutive steps of the host whose kernels may run on several streams at once. All their shape work comes first.
// Running them in their order instead is right too.
struct Fork {
  static constexpr size_t max_streams = 4;

  Index first = none;
  Index end = none;
  // The launches of each stream, none of which touches what another stream writes.
  std::vector<std::vector<Index>> streams = {};
  // These launches wait for all the streams.
  std::vector<Index> after_join = {};
};

// Consecutive launches that may run depth-first, over bands of rows. Each but the first reads the result of the one
// before it, which has no other reader. Running them in their order instead is right too.
struct BandChain {
  static constexpr size_t max_steps = 4;
  // Bands do not pay while a thread's share of the first image is smaller than this.
  static constexpr int64_t min_bytes = int64_t{640} << 10;

  Index first = none;
  Index end = none;
  std::vector<const BandKernel*> kernels = {};
};

// How a session keeps one state.
struct Paging {
  // The nodes that read it from pages. With none, it is one dense tensor on the host.
  std::vector<const Node*> readers = {};
  Index space = host;
};

struct Plan {
  // The plans of one model share it.
  std::shared_ptr<const ModelGraph> model_owner;
  std::vector<NamedEngine> engines;
  // No kernel writes over its inputs, so that they can be dumped when it fails.
  bool preserves_inputs = false;
  const ModelGraph& model = *model_owner;

  // There is one device for each memory space. The host's is null.
  std::vector<std::shared_ptr<Device>> devices = {nullptr};
  std::vector<std::shared_ptr<void>> uploads = {};
  std::vector<StreamPlan> streams = {};
  // The memory space of each event.
  std::vector<Index> events = {};
  std::vector<Fork> forks = {};
  std::vector<BandChain> chains = {};
  std::vector<Resource> queues = {};

  std::vector<ShapeSlot> shapes = {};
  std::vector<Buffer> buffers = {};
  std::vector<Block> blocks = {};
  std::vector<ShapeTask> tasks = {};
  // Those that are done once.
  std::vector<Index> kept_tasks = {};
  std::vector<Construct> constructs = {};
  std::vector<Step> steps = {};
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};
  // For each returned output, the input whose memory it may be given, or `none`.
  std::vector<Index> updated_inputs = {};
  // There is one for each state.
  std::vector<Paging> paging = {};

  // These expressions and checks depend only on the inputs' shapes, so they run before the first step.
  std::vector<const Expression*> early_program = {};
  std::vector<std::pair<const Node*, const Check*>> early_checks = {};
  // The arenas' buffers, each listed after all that lie beneath it.
  std::vector<Index> arena_order = {};
  size_t scalar_bytes = 0;
  // All argument blocks, with their literals in place. Each link is a site and the offset that it points to.
  std::vector<std::byte> args = {};
  std::vector<std::pair<uint32_t, uint32_t>> args_links = {};

  size_t expression_count() const;
  // Whether this is the buffer of an input that the session feeds from its state.
  bool is_state(Index buffer) const;
  // Whether this is the buffer of a state in pages, which has no address.
  bool is_paged(Index buffer) const;
};

// Fills in a plan whose model has its types.
void build_plan(Plan& plan, const KernelBindings& kernels);

// Fewer threads than this are kept busy by nearly any kernel, so they have no use for `with_host_streams`.
inline constexpr int min_threads_for_streams = 8;
// Gives a plan with the same steps and kernels, in which independent branches are forks. It needs more memory, since
// the streams of a fork cannot reuse each other's. It is `plan` itself if that has no such branches, or has a device.
std::shared_ptr<const Plan> with_host_streams(const std::shared_ptr<const Plan>& plan);

// The largest of a buffer's sizes, aligned, given the values of the expressions. An absurd size counts as 0, because
// only a step that is reached may fail for it.
size_t buffer_bytes(const Buffer& buffer, std::span<const int64_t> values);

}  // namespace treadle
