#include "runtime/probe.h"

#include <algorithm>
#include <array>

#include "runtime/dense_operands.h"

namespace treadle {

StepEvent Probe::event() const {
  constexpr std::array<std::string_view, 14> names = {"launch",    "shapes", "copy",  "keep", "fail",
                                                      "condition", "switch", "pivot", "done", "join",
                                                      "enter",     "append", "next",  "exit"};
  const Executor::StepState& state = executor_.steps_[executor_.position_];
  return {.index = static_cast<size_t>(executor_.position_),
          .kind = names[static_cast<size_t>(state.kind)],
          .node = step().node,
          .operands = state.kind == Step::Kind::launch ? &state : nullptr,
          .run = this};
}

std::vector<Scope> Probe::scopes() const {
  if (executor_.position_ == none || step().construct == none) return {};
  // A control step stands outside its own construct.
  const Node& innermost = *plan().constructs[step().construct].node;
  return scopes_around(step().node == &innermost ? innermost.graph() : *innermost.subgraphs().front());
}

std::vector<Scope> Probe::scopes_around(const Graph& graph) const {
  std::vector<Scope> scopes;
  if (graph.owner() == nullptr) return scopes;
  for (Index index = step().construct; index != none; index = plan().constructs[index].parent) {
    const Construct& construct = plan().constructs[index];
    if (scopes.empty() && construct.node != graph.owner()) continue;
    const Executor::ConstructState& state = executor_.constructs_[index];
    scopes.push_back({construct.node, construct.exit != none, construct.exit != none ? state.iteration : state.choice});
  }
  std::ranges::reverse(scopes);
  return scopes;
}

Tensor Probe::read_input(size_t index) const {
  const bool is_there =
      executor_.position_ != none && step().kind == Step::Kind::launch && index < task().inputs.size();
  return is_there ? read(task().inputs[index]) : Tensor();
}

Tensor Probe::read_output(size_t index) const {
  const bool is_there =
      executor_.position_ != none && step().kind == Step::Kind::launch && index < task().outputs.size();
  return is_there ? read(task().outputs[index]) : Tensor();
}

Tensor Probe::read(Operand operand) const {
  if (!operand || operand.buffer == none || !executor_.shapes_[operand.shape].is_set) return {};
  const Executor::ShapeState& state = executor_.shapes_[operand.shape];
  if (plan().is_paged(operand.buffer))
    return executor_.state_.gather_pages(operand.buffer - plan().model.fed_count()).reshaped(state.shape);
  if (state.bytes > 0 && memory().address(operand.buffer) == nullptr) return {};
  const StorageFormat& format = plan().shapes[operand.shape].value->format;
  const Tensor stored = plan().buffers[operand.buffer].pitch != 0
                            ? gather_view(executor_.view_of(operand), format, plan().buffers[operand.buffer].pitch)
                            : read_bytes(operand.buffer, state.bytes);
  if (format.is_plain()) {
    const Tensor plain = Tensor::borrow(operand.dtype, state.shape, stored.data(), stored.owner());
    return operand.dtype == DType::string || operand.dtype == DType::container ? plain.clone() : plain;
  }
  Tensor plain = Tensor::uninitialized(operand.dtype, state.shape);
  format.unpack(stored.data(), plain);
  return plain;
}

Tensor Probe::read_bytes(Index buffer, size_t bytes) const {
  Tensor copy = Tensor::uninitialized(DType::uint8, {static_cast<int64_t>(bytes)});
  synchronize();
  executor_.streams_.copy(host, copy.data(), executor_.device_tensors_.space_of(buffer), memory().address(buffer),
                          bytes);
  return copy;
}

std::span<const std::byte> Probe::tiling_data() const {
  const Executor::StepState& state = executor_.steps_[executor_.position_];
  return std::as_bytes(std::span(state.parameters)).first(state.parameter_bytes);
}

}  // namespace treadle
