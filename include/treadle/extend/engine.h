// An engine: a kernel store, a graph optimiser and a kernel builder.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "treadle/extend/device.h"
#include "treadle/extend/graph.h"
#include "treadle/extend/kernel.h"

namespace treadle {

using EngineOptions = std::map<std::string, std::string>;

// An engine's answer about a node.
struct Verdict {
  bool accepted = true;
  std::string reason = {};

  static Verdict yes() { return {}; }
  static Verdict no(std::string reason) { return {false, std::move(reason)}; }
  explicit operator bool() const { return accepted; }
};

// What a kernel store records of an operator.
struct StoreEntry {
  std::string op;
  // Of the first input, or of the first output if there is no input.
  DTypeSet dtypes = dtypes::anything;
  // Relative to the reference engine's 100. It informs; the order of preference decides.
  int cost = 100;
  ShapeClass shape_class = ShapeClass::from_shapes;
  // The kinds of resource that its nodes need. For a "queue", the attributes `queue_name` and `queue_depth` say which.
  std::vector<std::string> resources = {};
};

// Something that a session creates and owns for a node.
struct Resource {
  std::string kind;
  std::string name;
  int64_t depth = 0;
};

// The builder's first step.
struct RunningParameters {
  // Before alignment; nothing for an output of unknown rank.
  std::vector<std::optional<Dim>> output_bytes;
  WorkspaceBound workspace;
  std::vector<Resource> resources;
};

// The builder's second step: one launch. Its address slots are the node's inputs, then its outputs.
struct Task {
  const Node* node = nullptr;
  std::shared_ptr<const Kernel> kernel;
  Values slots;
  // Whether the kernel hands back its outputs' shapes and data.
  bool reports_outputs = false;
  int stream = 0;
};

// Each compiled or loaded model has its own instance, initialised before use and finalised when the model goes.
// The public functions check that life cycle; an engine overrides the private ones.
class Engine {
 public:
  virtual ~Engine() = default;

  // An unknown option is an error that lists the known ones. A second call does nothing.
  void initialize(const EngineOptions& options = {});
  void finalize();

  // The kernel store. Operators of the graph's registry that it lacks are refused before `check` is asked.
  const std::vector<StoreEntry>& store() const;
  Verdict supports(const Node& node) const;

  // The graph optimiser. `partition` holds this engine's nodes of one graph, perhaps none. Its inputs and outputs are
  // placeholders for the rest of the model: they keep their number, order, types and plain format.
  void optimize(Graph& partition) const;

  // The kernel builder. `create_kernel` gives null for a node that the engine takes only to rewrite it; such a node, if
  // it remains, goes to the next engine. `generate` takes the kernel that `create_kernel` made and `running_parameters`
  // was asked about.
  std::shared_ptr<const Kernel> create_kernel(const Node& node) const;
  RunningParameters running_parameters(const Node& node, const Kernel& kernel) const;
  Task generate(const Node& node, std::shared_ptr<const Kernel> kernel) const;
  void update(Task& task, int stream) const;

  // Where its kernels' operands live; null for the host. Engines may share one.
  virtual std::shared_ptr<Device> device() const { return nullptr; }

 private:
  // The known options, with their defaults.
  virtual EngineOptions default_options() const { return {}; }
  // Gets a value for every known option. Throws if the engine cannot work here, saying why.
  virtual void start(const EngineOptions& /*options*/) {}
  virtual void stop() {}
  virtual std::vector<StoreEntry> list_kernels() const = 0;
  // Asked at placement, and again at load about the optimised node. An engine must refuse formats that it does not
  // know.
  virtual Verdict check(const Node& node) const;
  virtual void optimize_partition(Graph& /*partition*/) const {}
  virtual std::shared_ptr<const Kernel> build(const Node& node) const = 0;

  void require_initialized() const;
  const StoreEntry* find_entry(const std::string& op) const;

  bool initialized_ = false;
  std::vector<StoreEntry> store_;
};

// Refuses a node with an operand that is not stored plain: what `Engine::check` does by default.
Verdict check_plain_formats(const Node& node);

}  // namespace treadle
