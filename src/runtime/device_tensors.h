// A run's inputs and outputs that lie in a device's memory.
//
// A plan takes its inputs and leaves its outputs on the host. Where it only copies one to or from the tensor's own
// device, that copy stays on the device. Any other goes through a stand-in on the host.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "runtime/memory.h"
#include "runtime/needed_work.h"

namespace treadle {

class DeviceTensors {
 public:
  DeviceTensors(const Plan& plan, const SessionStreams& streams);

  // Begins a run. Returns the inputs that it is to read, and puts stand-ins among the outputs.
  std::span<const Tensor> take(std::span<const Tensor> inputs, std::span<Tensor> outputs, bool keeps_on_device);
  // Allocates an output that a step writes straight into, where the caller gave no tensor for it. Gives nothing if that
  // belongs on the host.
  Tensor new_output(Index buffer, DType dtype, const Shape& shape);
  // The memory space that a buffer is in during this run.
  Index space_of(Index buffer) const { return is_on_device_[buffer] ? peers_[buffer] : plan_.buffers[buffer].space; }
  // Ends a run that succeeded: the outputs that belong on a device go there.
  void hand_over(std::span<Tensor> outputs, const NeededWork& needed);
  // Ends any run: gives the caller its own tensors back.
  void restore(std::span<Tensor> outputs) noexcept;

 private:
  Index space_holding(const Tensor& tensor, std::string_view role, const std::string& name) const;
  Tensor allocate_output(DType dtype, const Shape& shape) const;

  const Plan& plan_;
  const SessionStreams& streams_;
  // For each buffer that is only copied to or from one device, this holds that device's space; otherwise `none`.
  std::vector<Index> peers_;
  std::vector<bool> is_on_device_;
  bool is_active_ = false;
  bool keeps_on_device_ = false;
  std::vector<Tensor> inputs_;
  // For each output, these hold the caller's tensor while a stand-in replaces it, and whether the caller gave one.
  std::vector<Tensor> displaced_;
  std::vector<bool> is_given_;
};

}  // namespace treadle
