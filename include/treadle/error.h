// The exceptions through which Treadle reports every failure.
#pragma once

#include <stdexcept>
#include <string>

namespace treadle {

// The base of all of Treadle's errors. `what()` says where, what, and what to do.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, std::string node = {}, std::string input = {});

  // The name of the node at fault in the user's model, or empty.
  const std::string& node() const noexcept { return node_; }
  // The name of the model input at fault, or empty.
  const std::string& input() const noexcept { return input_; }

 private:
  std::string node_;
  std::string input_;
};

// The model, its file, or an option of `compile` or `load` cannot be used.
class ModelError : public Error {
 public:
  using Error::Error;
};

// A run's inputs do not fit the model.
class InputError : public Error {
 public:
  using Error::Error;
};

// A kernel or a device failed during a run.
class KernelError : public Error {
 public:
  using Error::Error;
};

// A stated limit or the available memory would be exceeded.
class LimitError : public Error {
 public:
  using Error::Error;
};

// The run was cancelled or timed out.
class Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace treadle
