// A run's inputs and outputs that lie in a device's memory.
//
// A plan takes its inputs and leaves its outputs on the host. Where it only copies one to or from the tensor's own
// device, that copy stays on the device. Any other goes through a stand-in on the host.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "runtime/memory.h"

namespace treadle {

class DeviceTensors {
 public:
  DeviceTensors(const Plan& plan, const SessionStreams& streams);

  // Begins a run. Returns the inputs that it is to read, and puts stand-ins among the outputs.
  std::span<const Tensor> take(std::span<const Tensor> inputs, std::span<Tensor> outputs, bool keeps_on_device);
  // For an output that the caller gave no tensor for, and that a step writes straight into.
  Tensor new_output(Index buffer, DType dtype, const Shape& shape);
  // Where a buffer is in this run.
  Index space_of(Index buffer) const { return is_on_device_[buffer] ? peers_[buffer] : plan_.buffers[buffer].space; }
  // Ends a run that succeeded: the outputs that belong on a device go there.
  void hand_over(std::span<Tensor> outputs);
  // Ends any run: gives the caller its own tensors back.
  void restore(std::span<Tensor> outputs) noexcept;

 private:
  Index space_holding(const Tensor& tensor, std::string_view role, const std::string& name) const;
  Tensor allocate_output(DType dtype, const Shape& shape) const;

  const Plan& plan_;
  const SessionStreams& streams_;
  // By buffer: the device that it is copied to or from, if nothing else touches it; otherwise `none`.
  std::vector<Index> peers_;
  std::vector<bool> is_on_device_;
  bool is_active_ = false;
  bool keeps_on_device_ = false;
  std::vector<Tensor> inputs_;
  // By output: what the caller gave, if it has a stand-in; and whether the caller gave anything.
  std::vector<Tensor> displaced_;
  std::vector<bool> is_given_;
};

}  // namespace treadle
