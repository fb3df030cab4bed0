// One call of a kernel, taken out of its model so that it can run alone: for a replay, or against its reference.
#pragma once

#include <string>
#include <vector>

#include "runtime/probe.h"
#include "treadle/model.h"

namespace treadle {

struct CallOperand {
  // `undefined` for an absent input. That of a container's items.
  DType dtype = DType::undefined;
  ValueKind kind = ValueKind::tensor;
  StorageFormat format = {};
  bool is_constant = false;
  // In its origin layout. Empty until it is read.
  Tensor tensor = {};
};

struct KernelCall {
  std::string op;
  std::string engine;
  std::vector<Origin> origins;
  Attributes attributes;
  std::vector<CallOperand> inputs;
  std::vector<CallOperand> outputs;
};

// Without the tensors.
KernelCall call_of(const Node& node);
// An input of the launch in hand; zeros where its kernel uses only the shape.
Tensor read_call_input(const Probe& probe, size_t index);

// A model of the one node, with its inputs. Its outputs are those of the node.
struct LoneNode {
  Model model;
  std::vector<Tensor> inputs;
};

// On the call's own engine the operands keep their storage formats, so that the same kernel runs. Another engine gets
// them plain, and optimises the node in its own way.
LoneNode compile_alone(const KernelCall& call, const std::string& engine, const Registry& registry);

}  // namespace treadle
