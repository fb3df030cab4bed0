// Finds what each node of a file stands for, and looks over the whole model before anything is built.
#pragma once

#include <cstdint>
#include <string>

#include "onnx/adapters/adapter.h"
#include "onnx/wire/messages.h"
#include "treadle/registry.h"

namespace treadle::onnx {

// An adapter comes first, then an operator of the registry, then a local function. A node with none is unknown.
struct Meaning {
  std::string op;
  int64_t opset = 0;
  const Adapter* adapter = nullptr;
  const OpDefinition* definition = nullptr;
  const FunctionMessage* function = nullptr;
};

// `caller` is the function that the node stands in, or null.
Meaning find_meaning(const NodeMessage& node, const FunctionMessage* caller, const ModelMessage& model,
                     const Registry& registry);

// Throws one `ModelError` that lists all unknown operators. Also refuses functions that call themselves, or that would
// expand past the limits.
void survey_operators(const ModelMessage& model, const Registry& registry);

}  // namespace treadle::onnx
