// The observer that holds each kernel to its reference, on the inputs that the kernel got.
#pragma once

#include <optional>
#include <unordered_map>

#include "diagnostics/kernel_call.h"
#include "treadle/verify.h"

namespace treadle {

// `VerifyOptions::tolerance` for a model that is given none.
double default_tolerance(const Model& model);

class KernelCheck : public Observer {
 public:
  explicit KernelCheck(double tolerance) : result_{.tolerance = tolerance} {}

  // Names the first kernel that differs.
  const Verification& result() const { return result_; }

  void before(const StepEvent& step) override;
  void after(const StepEvent& step) override;
  // A kernel that fails where its reference does not also differs.
  void failed(const StepEvent& step, const std::exception& error) override;

 private:
  // Takes the call in hand. Nothing if the reference fails, with `error` set.
  std::optional<std::vector<Tensor>> run_reference(const StepEvent& step, std::string& error);
  void blame(const StepEvent& step, size_t output, double error, const std::string& detail);

  Verification result_;
  std::optional<KernelCall> call_;
  std::unordered_map<const Node*, size_t> checks_;
};

}  // namespace treadle
