#include "treadle/testing/fake_engine.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "treadle/error.h"

namespace treadle::testing {
namespace {

// A launch's operands, kept for the stream's thread. Tensors borrow device addresses until `enter_device`.
class QueuedLaunch final : public Launch {
 public:
  QueuedLaunch(const Launch& launch, const FakeDevice& device, bool reports) : node_(launch.node()) {
    for (size_t index = 0; index < launch.input_count(); ++index) {
      const TensorView input = launch.input(index);
      const bool is_on_host = input && !device.owns(input.data);
      inputs.push_back(is_on_host ? input.borrow().clone() : input.borrow());
      if (input && !is_on_host) uses.push_back({input.data, input.bytes(), false});
    }
    for (size_t index = 0; index < launch.output_count(); ++index) {
      const TensorView output = launch.output(index);
      outputs.push_back(reports ? Tensor(output.dtype, output.shape) : output.borrow());
      if (!reports) uses.push_back({output.data, output.bytes(), true});
    }
  }

  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<FakeDevice::Use> uses;

  void enter_device(const FakeDevice& device) {
    for (std::vector<Tensor>* tensors : {&inputs, &outputs}) {
      for (Tensor& tensor : *tensors) {
        if (tensor && !tensor.owner())
          tensor = Tensor::borrow(tensor.dtype(), tensor.shape(), device.reach(tensor.data(), tensor.bytes()));
      }
    }
  }

  const Node& node() const override { return node_; }
  TensorView input(size_t index) const override { return index < inputs.size() ? inputs[index] : TensorView(); }
  TensorView output(size_t index) const override { return index < outputs.size() ? outputs[index] : TensorView(); }
  TensorView resize_output(size_t index, std::span<const int64_t> shape) override {
    if (index >= outputs.size()) return {};
    Tensor& tensor = outputs[index];
    const bool fits = element_count(shape) <= tensor.size();
    return tensor = fits ? Tensor::borrow(tensor.dtype(), shape, tensor.data(), tensor.owner())
                         : Tensor(tensor.dtype(), shape);
  }
  std::string_view keep_string(std::string_view /*text*/) override {
    throw KernelError("the fake device has no strings");
  }
  Stream* stream() const override { return nullptr; }
  Queue& queue(size_t /*index*/) const override { throw KernelError("the fake device has no queues"); }
  void check_cancelled() const override {}

 private:
  const Node& node_;
};

class FakeKernel : public Kernel {
 public:
  FakeKernel(const Node& node, FakeDevice& device) : definition_(node.definition()), device_(device) {}

  Residence input_residence(size_t input) const override {
    return definition_.input_slot(input).is_value_dependent ? Residence::host : Residence::engine;
  }

  void launch(Launch& launch) const override {
    const bool reports = definition_.shape_class >= ShapeClass::bounded;
    const auto queued = std::make_shared<QueuedLaunch>(launch, device_, reports);
    Stream& stream = *launch.stream();
    device_.launch(stream, launch.node().name(), queued->uses, [this, queued] {
      queued->enter_device(device_);
      definition_.reference(*queued);
    });
    if (!reports) return;
    // The host needs the shapes before it can go on.
    stream.synchronize();
    for (size_t index = 0; index < queued->outputs.size(); ++index) {
      const Tensor result = queued->outputs[index];
      void* target = launch.resize_output(index, result.shape()).data;
      if (result.bytes() == 0) continue;
      device_.launch(stream, launch.node().name(), {{target, result.bytes(), true}}, [this, target, result] {
        std::memcpy(device_.reach(target, result.bytes()), result.data(), result.bytes());
      });
    }
  }

 private:
  const OpDefinition& definition_;
  FakeDevice& device_;
};

class FakeEngine : public Engine {
 public:
  FakeEngine(Registry registry, std::shared_ptr<FakeDevice> device, NodeFilter filter)
      : registry_(std::move(registry)), device_(std::move(device)), filter_(std::move(filter)) {}

  std::shared_ptr<Device> device() const override { return device_; }

 private:
  std::vector<StoreEntry> list_kernels() const override {
    std::vector<StoreEntry> entries;
    for (const OpDefinition* definition : registry_.operators()) {
      if (!definition->reference || definition->has_effects) continue;
      entries.push_back(
          {.op = definition->name, .dtypes = dtypes::convertible, .shape_class = definition->unknown_shape_class()});
    }
    return entries;
  }

  Verdict check(const Node& node) const override {
    const auto holds_numbers = [](const Value* value) {
      return value == nullptr || dtypes::convertible.contains(value->type.dtype);
    };
    if (!std::all_of(node.inputs().begin(), node.inputs().end(), holds_numbers) ||
        !std::all_of(node.outputs().begin(), node.outputs().end(), holds_numbers)) {
      return Verdict::no("the device holds only numbers");
    }
    const Verdict verdict = check_plain_formats(node);
    return verdict && filter_ ? filter_(node) : verdict;
  }

  std::shared_ptr<const Kernel> build(const Node& node) const override {
    return std::make_shared<FakeKernel>(node, *device_);
  }

  Registry registry_;
  std::shared_ptr<FakeDevice> device_;
  NodeFilter filter_;
};

}  // namespace

NodeFilter random_share(double share, uint64_t seed) {
  return [share, seed](const Node& node) {
    std::mt19937_64 random(std::hash<std::string>()(node.name() + node.op()) + seed);
    return std::bernoulli_distribution(share)(random) ? Verdict::yes() : Verdict::no("not in its share of the nodes");
  };
}

std::shared_ptr<Engine> make_fake_engine(const Registry& registry, std::shared_ptr<FakeDevice> device,
                                         NodeFilter filter) {
  return std::make_shared<FakeEngine>(registry, std::move(device), std::move(filter));
}

}  // namespace treadle::testing
