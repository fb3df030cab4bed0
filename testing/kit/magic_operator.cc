#include "treadle/testing/magic_operator.h"

#include <cstring>
#include <mutex>
#include <utility>

#include "treadle/error.h"
#include "treadle/extend/inference.h"
#include "treadle/testing/fake_engine.h"

namespace treadle::testing {

class MagicKernel : public Kernel {
 public:
  MagicKernel(const Node& node, const std::shared_ptr<const MagicOperator>& magic,
              const std::shared_ptr<FakeDevice>& device)
      : magic_(magic), device_(*device), inputs_(magic->inputs_), outputs_(magic->outputs_) {
    constexpr size_t default_capacity = 128;
    if (!magic->function_) throw ModelError("the magic operator has no kernel");
    for (size_t index = 0; index < node.outputs().size(); ++index) {
      buffers_.emplace_back(DType::uint8,
                            Shape{static_cast<int64_t>(magic->capacities_.contains(index) ? magic->capacities_.at(index)
                                                                                          : default_capacity)});
    }
  }

  Residence input_residence(size_t /*input*/) const override { return inputs_; }
  Residence output_residence(size_t /*output*/) const override { return outputs_; }

  void launch(Launch& launch) const override {
    const std::shared_ptr<const MagicOperator> magic = magic_.lock();
    if (magic == nullptr) throw KernelError("the scope of its magic operator has ended");
    const std::scoped_lock lock(mutex_);
    MagicCall call{magic->type_, *launch.stream(), device_, {}, {}};
    call.stream.synchronize();
    for (size_t index = 0; index < launch.input_count(); ++index) {
      TensorView& input = call.inputs.emplace_back(launch.input(index));
      if (device_.owns(input.data)) input.data = device_.reach(input.data, input.bytes());
    }
    for (const Tensor& buffer : buffers_) {
      call.outputs.push_back(
          {launch.output(call.outputs.size()).dtype, {}, {static_cast<std::byte*>(buffer.data()), buffer.bytes()}});
    }
    magic->function_(call);
    call.stream.synchronize();
    for (size_t index = 0; index < buffers_.size(); ++index) hand_over(launch, index, call.outputs.at(index).shape);
  }

 private:
  void hand_over(Launch& launch, size_t index, const Shape& shape) const {
    const size_t bytes = element_count(shape) * size_of(launch.output(index).dtype);
    if (bytes > buffers_[index].bytes()) {
      throw KernelError("output " + std::to_string(index) + " has the shape " + to_string(shape) + ", which needs " +
                        std::to_string(bytes) + " bytes, above its capacity of " +
                        std::to_string(buffers_[index].bytes()));
    }
    void* target = launch.resize_output(index, shape).data;
    if (bytes == 0) return;
    if (outputs_ == Residence::host) {
      std::memcpy(target, buffers_[index].data(), bytes);
      return;
    }
    device_.launch(*launch.stream(), launch.node().name(), {{target, bytes, true}},
                   [=, this] { std::memcpy(device_.reach(target, bytes), buffers_[index].data(), bytes); });
    launch.stream()->synchronize();
  }

  std::weak_ptr<const MagicOperator> magic_;
  FakeDevice& device_;
  Residence inputs_;
  Residence outputs_;
  // All sessions share the buffers, so they take turns.
  mutable std::mutex mutex_;
  std::vector<Tensor> buffers_;
};

namespace {

class MagicEngine : public Engine {
 public:
  using Operators = std::map<std::string, std::weak_ptr<const MagicOperator>>;

  MagicEngine(Operators operators, std::shared_ptr<FakeDevice> device)
      : operators_(std::move(operators)), device_(std::move(device)) {}

  std::shared_ptr<Device> device() const override { return device_; }

 private:
  std::vector<StoreEntry> list_kernels() const override {
    std::vector<StoreEntry> entries;
    for (const auto& entry : operators_) entries.push_back({.op = entry.first, .shape_class = ShapeClass::unbounded});
    return entries;
  }

  std::shared_ptr<const Kernel> build(const Node& node) const override {
    const std::shared_ptr<const MagicOperator> magic = operators_.at(node.op()).lock();
    if (magic == nullptr) throw ModelError("the scope of its magic operator has ended");
    return std::make_shared<MagicKernel>(node, magic, device_);
  }

  Operators operators_;
  std::shared_ptr<FakeDevice> device_;
};

}  // namespace

MagicOperator::MagicOperator(std::string type) : type_(std::move(type)) {}

MagicOperator& MagicOperator::kernel(Function function) {
  function_ = std::move(function);
  return *this;
}

MagicOperator& MagicOperator::inputs_on(Residence residence) {
  inputs_ = residence;
  return *this;
}

MagicOperator& MagicOperator::outputs_on(Residence residence) {
  outputs_ = residence;
  return *this;
}

MagicOperator& MagicOperator::capacity(size_t output, size_t bytes) {
  capacities_[output] = bytes;
  return *this;
}

MagicOperator& MagicOperator::dtype(size_t output, DType dtype) {
  dtypes_[output] = dtype;
  return *this;
}

Scope::Scope(const FakeDeviceOptions& device) : device_(std::make_shared<FakeDevice>(device)) {
  registry_.add_engine("fake",
                       [device = device_](const Registry& registry) { return make_fake_engine(registry, device); });
}

Scope::Scope(const Scope& outer) : device_(outer.device_), registry_(outer.registry_), visible_(outer.visible_) {}

Scope::~Scope() = default;

Scope& Scope::install(const MagicOperator& magic) {
  visible_[magic.type_] = own_.emplace_back(std::make_shared<MagicOperator>(magic));
  registry_.add_operator({
      .name = magic.type_,
      .inputs = {variadic("inputs", dtypes::convertible)},
      .outputs = {variadic("outputs", dtypes::convertible)},
      .output_dtype =
          [dtypes = magic.dtypes_](Inference& op, size_t output) {
            return dtypes.contains(output) ? dtypes.at(output) : op.has_input(0) ? op.input(0).dtype : DType::float32;
          },
      .infer = [](Inference&) {},
      .shape_class = ShapeClass::unbounded,
      .accepts_unknown_rank = true,
      .is_random = true,
      .has_open_attributes = true,
  });
  registry_.add_engine("magic", [operators = visible_, device = device_](const Registry&) {
    return std::make_shared<MagicEngine>(operators, device);
  });
  // Pinned, a node that hides a real operator is not fused as one.
  registry_.add_pass({"pin_magic_" + magic.type_, [type = magic.type_](Graph& graph) {
                        for (Node& node : graph.nodes()) {
                          if (node.op() == type) node.engine = "magic";
                        }
                        return false;
                      }});
  return *this;
}

CompileOptions Scope::options(std::vector<std::string> engines) const {
  if (!visible_.empty()) engines.insert(engines.begin(), "magic");
  return {.engines = std::move(engines), .registry = registry_};
}

}  // namespace treadle::testing
