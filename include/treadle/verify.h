// Comparing a compiled model with the reference, and finding the pass or kernel that makes it differ.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "treadle/model.h"

namespace treadle {

struct VerifyOptions {
  // The largest error allowed, as a fraction of a value's largest finite element. By default 1e-4, or 2e-2 for a model
  // that computes in 16 bits or fewer. Integers wider than 8 bits must be equal.
  std::optional<double> tolerance = {};
  int threads = 0;
  // For each run, in seconds.
  std::optional<double> timeout = {};
};

struct Verification {
  bool matches = true;
  double tolerance = 0;
  // Among the outputs or, without the source, among the kernels. Infinite where no tolerance would do.
  double largest_error = 0;
  size_t kernels_checked = 0;

  // The first value that differs and the node that makes it, by their names in the user's model.
  std::string value = {};
  std::string node = {};
  // The cause, if one was found: either a pass, or the operator and engine of a kernel.
  std::string pass = {};
  std::string op = {};
  std::string engine = {};
  // All of this, for people.
  std::string explanation = {};
};

// Compiles a model anew with the options that it is given.
using ModelSource = std::function<Model(const CompileOptions&)>;

// Compares the outputs with those of the graph as imported, on the reference engine. If they differ, checks each
// kernel, and then bisects over the passes.
Verification verify(const ModelSource& source, const CompileOptions& compile_options, const Tensors& inputs,
                    const VerifyOptions& options = {});
Verification verify(const std::filesystem::path& onnx, const CompileOptions& compile_options, const Tensors& inputs,
                    const VerifyOptions& options = {});

// Without the source: compares each kernel's results with its reference's on the same inputs.
Verification verify(const Model& model, const Tensors& inputs, const VerifyOptions& options = {});

}  // namespace treadle
