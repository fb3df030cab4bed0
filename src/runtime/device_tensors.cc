#include "runtime/device_tensors.h"

#include <algorithm>

#include "base/fail.h"
#include "plan/stages.h"
#include "treadle/extend/output_allocator.h"

namespace treadle {
namespace {

constexpr Index first_device = host + 1;

std::vector<Index> find_peers(const Plan& plan) {
  // `host` stands for a buffer that nothing has touched yet.
  std::vector<Index> peers(plan.buffers.size(), host);
  if (plan.devices.size() == 1) return peers;
  for (const Step& step : plan.steps) {
    for_each_access(plan, step, [&](const Access& access) {
      Index peer = none;
      if (step.kind == Step::Kind::copy && !access.by_host &&
          access.writes == (plan.buffers[access.buffer].kind == Buffer::Kind::output)) {
        peer = plan.streams[step.stream].space;
      }
      Index& known = peers[access.buffer];
      known = known == host || known == peer ? peer : none;
    });
  }
  // The host copies an output that is an input, or is another output too.
  std::vector<int> uses(plan.buffers.size());
  for (const Operand output : plan.outputs) {
    if (plan.buffers[output.buffer].kind != Buffer::Kind::output || ++uses[output.buffer] > 1)
      peers[output.buffer] = none;
  }
  return peers;
}

}  // namespace

DeviceTensors::DeviceTensors(const Plan& plan, const SessionStreams& streams)
    : plan_(plan), streams_(streams), peers_(find_peers(plan)), is_on_device_(plan.buffers.size()) {}

Index DeviceTensors::space_holding(const Tensor& tensor, std::string_view role, const std::string& name) const {
  for (Index space = first_device; space < plan_.devices.size(); ++space) {
    if (plan_.devices[space]->id() == tensor.device()) return space;
  }
  const auto [type, index] = tensor.device();
  const std::string device = type == DeviceId::cuda ? fmt::format("CUDA device {}", index)
                                                    : fmt::format("device {} of DLPack's type {}", index, type);
  throw InputError(
      fmt::format("{} {}:\n  it is in the memory of {}, which the model does not run on; use the host's memory", role,
                  quote(name), device),
      "", role == "input" ? name : "");
}

std::span<const Tensor> DeviceTensors::take(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                            bool keeps_on_device) {
  const auto is_on_device = [](const Tensor& tensor) { return !tensor.device().is_host(); };
  keeps_on_device_ = keeps_on_device && plan_.devices.size() > first_device;
  // The run itself refuses a wrong count.
  is_active_ =
      (keeps_on_device_ || std::ranges::any_of(inputs, is_on_device) || std::ranges::any_of(outputs, is_on_device)) &&
      inputs.size() == plan_.model.fed_count() && outputs.size() == plan_.model.returned_count();
  if (!is_active_) return inputs;

  displaced_.assign(outputs.size(), {});
  is_given_.assign(outputs.size(), false);
  inputs_.assign(inputs.begin(), inputs.end());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    if (!is_on_device(input)) continue;
    const Index space = space_holding(input, "input", plan_.model.inputs[index].info.name);
    const Index buffer = plan_.inputs[index].buffer;
    is_on_device_[buffer] = peers_[buffer] == space;
    if (is_on_device_[buffer]) continue;
    inputs_[index] = Tensor::uninitialized(input.dtype(), input.shape());
    streams_.copy(host, inputs_[index].data(), space, input.data(), input.bytes());
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    Tensor& output = outputs[index];
    is_given_[index] = static_cast<bool>(output);
    if (!is_on_device(output)) continue;
    const Index buffer = plan_.outputs[index].buffer;
    if (peers_[buffer] == space_holding(output, "output", plan_.model.outputs[index].name)) {
      is_on_device_[buffer] = true;
    } else {
      displaced_[index] = std::exchange(output, Tensor::uninitialized(output.dtype(), output.shape()));
    }
  }
  return inputs_;
}

Tensor DeviceTensors::allocate_output(DType dtype, const Shape& shape) const {
  const std::shared_ptr<Device>& device = plan_.devices[first_device];
  const size_t bytes = static_cast<size_t>(element_count(shape)) * size_of(dtype);
  auto* const allocator = dynamic_cast<OutputAllocator*>(device.get());
  const auto memory = allocator != nullptr
                          ? allocator->allocate_output(bytes)
                          : std::shared_ptr<void>(device->allocate(std::max<size_t>(bytes, 1)),
                                                  [device](void* address) { device->release(address); });
  return Tensor::on_device(device->id(), dtype, shape, memory.get(), memory);
}

Tensor DeviceTensors::new_output(Index buffer, DType dtype, const Shape& shape) {
  if (!is_active_ || !keeps_on_device_ || peers_[buffer] != first_device) return {};
  is_on_device_[buffer] = true;
  return allocate_output(dtype, shape);
}

void DeviceTensors::hand_over(std::span<Tensor> outputs, const NeededWork& needed) {
  for (size_t index = 0; is_active_ && index < outputs.size(); ++index) {
    if (!needed.has_output(index)) continue;
    const Tensor& result = outputs[index];
    Tensor& target = displaced_[index];
    const bool is_numeric = result.dtype() != DType::string && result.dtype() != DType::container;
    if (keeps_on_device_ && !is_given_[index] && result.device().is_host() && is_numeric)
      target = allocate_output(result.dtype(), result.shape());
    if (target) streams_.copy(space_holding(target, "output", ""), target.data(), host, result.data(), result.bytes());
  }
}

void DeviceTensors::restore(std::span<Tensor> outputs) noexcept {
  if (!std::exchange(is_active_, false)) return;
  for (size_t index = 0; index < displaced_.size(); ++index) {
    if (displaced_[index]) outputs[index] = std::move(displaced_[index]);
  }
  displaced_.clear();
  inputs_.clear();
  std::fill(is_on_device_.begin(), is_on_device_.end(), false);
}

}  // namespace treadle
