#include "engines/reference/reference_engine.h"

#include <algorithm>

#include "engine_interface/owning_launch.h"
#include "graph/infer.h"

namespace treadle {
namespace {

class PlainKernel : public Kernel {
 public:
  explicit PlainKernel(const Node& node) : compute_(node.definition().reference) {}

  void launch(Launch& launch) const override { compute_(launch); }

 private:
  const std::function<void(Launch&)>& compute_;
};

// Runs the reference kernel on plain copies of the operands.
class ConvertingKernel : public Kernel {
 public:
  void launch(Launch& launch) const override {
    const Node& node = launch.node();
    OwningLaunch plain(node, &launch);
    for (size_t index = 0; index < launch.input_count(); ++index) {
      const TensorView stored = launch.input(index);
      const bool is_plain = !stored || node.input(index)->format.is_plain();
      plain.inputs.push_back(is_plain ? stored.borrow() : Tensor::uninitialized(stored.dtype, stored.shape));
      if (!is_plain) node.input(index)->format.unpack(stored.data, plain.inputs.back());
    }
    for (size_t index = 0; index < launch.output_count(); ++index) {
      plain.outputs.emplace_back(launch.output(index).dtype, launch.output(index).shape);
    }
    node.definition().reference(plain);
    for (size_t index = 0; index < launch.output_count(); ++index) {
      const Tensor& result = plain.outputs[index];
      const TensorView stored =
          reports_shapes(node) ? launch.resize_output(index, result.shape()) : launch.output(index);
      node.output(index)->format.pack(result, stored.data);
    }
  }
};

class ReferenceEngine : public Engine {
 public:
  explicit ReferenceEngine(const Registry& registry) : registry_(registry) {}

 private:
  std::vector<StoreEntry> list_kernels() const override {
    std::vector<StoreEntry> entries;
    for (const OpDefinition* definition : registry_.operators()) {
      if (!definition->reference && !definition->is_view) continue;
      StoreEntry& entry =
          entries.emplace_back(StoreEntry{.op = definition->name, .shape_class = definition->unknown_shape_class()});
      const auto names_queue = [](const AttributeSlot& slot) { return slot.fallback.name == "queue_name"; };
      if (std::any_of(definition->attributes.begin(), definition->attributes.end(), names_queue))
        entry.resources = {"queue"};
    }
    return entries;
  }

  Verdict check(const Node& node) const override {
    const OpDefinition& definition = node.definition();
    return definition.reference || definition.is_view ? Verdict::yes() : Verdict::no("no kernel for " + node.op());
  }

  std::shared_ptr<const Kernel> build(const Node& node) const override {
    if (check_plain_formats(node)) return std::make_shared<PlainKernel>(node);
    return std::make_shared<ConvertingKernel>();
  }

  Registry registry_;
};

}  // namespace

std::shared_ptr<Engine> make_reference_engine(const Registry& registry) {
  return std::make_shared<ReferenceEngine>(registry);
}

}  // namespace treadle
