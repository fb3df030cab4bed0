// Observers that look at the values inside a model.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "treadle/observer.h"
#include "treadle/tensor.h"

namespace treadle {

struct DumpedValue {
  // Its name in the user's model.
  std::string name;
  // A copy, on the host and in its origin layout.
  Tensor tensor;
  // The node that made it; null for an input or a constant.
  const Node* node = nullptr;
  // The loops and branches around it, outermost first.
  std::vector<Scope> scopes;

  // The iteration of each of those loops.
  std::vector<int64_t> iterations() const;
};

// Calls `receive` each time that a run makes a value whose name fits a pattern, in which `*` stands for any text. Only
// `CompileOptions::keep` guarantees a value: optimisation may remove the others, or compute them once for all
// iterations. A pattern that fits no value ends the run with `InputError`.
std::unique_ptr<Observer> make_dump(std::vector<std::string> patterns, std::function<void(const DumpedValue&)> receive);

// Ends the run with `KernelError` at the first node whose result holds a NaN, or an infinity that it was not given and
// that is no attention mask.
std::unique_ptr<Observer> make_nan_check();

}  // namespace treadle
