// The options of one run.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "treadle/tensor.h"

namespace treadle {

class Observer;

using Tensors = std::map<std::string, Tensor>;

struct RunOptions {
  // The outputs wanted; all by default. What only the others need is not computed. Only a run by name reads this.
  std::optional<std::vector<std::string>> outputs = {};
  // Tensors to write outputs into, with the right type and shape. Only a run by name reads this.
  Tensors out = {};
  // Returns the outputs that the run allocates in the memory of the model's first device, strings and containers aside.
  bool keep_on_device = false;
  // Seconds after which the run ends with `Cancelled`.
  std::optional<double> timeout = {};
  // Called on the running thread about every 50 ms while a run loops or waits. It may throw to end the run.
  std::function<void()> poll = {};
  // Is told of each step.
  Observer* observer = nullptr;
  // As `outputs`, for a run by position. An output that is not listed stays empty, unless a tensor is given for it.
  std::optional<std::span<const size_t>> output_positions = {};
};

}  // namespace treadle
