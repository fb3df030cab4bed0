// A wrong rewrite and wrong kernels, for the debugging tools to find.
#include <algorithm>
#include <cmath>

#include "treadle/extend/plugin.h"

namespace {

using namespace treadle;

bool add_for_sub(Graph& graph) {
  const std::vector<Rewrite> rewrites{{
      .name = "add_for_sub",
      .pattern = pattern::op("Sub", {"a", "b"}),
      .replace = [](const Match& match, Builder& builder) { return builder.add("Add", {match["a"], match["b"]}); },
  }};
  return apply_rewrites(graph, rewrites);
}

// Its Abs only copies, its Neg fails, and its Relu is off by the last bit.
class PlantedKernel : public Kernel {
  void launch(Launch& launch) const override {
    if (launch.is_traced()) launch.trace("copying\nonly");
    if (launch.node().op() == "Neg") throw KernelError("the shuttle jammed");
    std::copy_n(launch.input(0).as<float>(), launch.input(0).size(), launch.output(0).as<float>());
    if (launch.node().op() != "Relu") return;
    for (float& y : std::span(launch.output(0).as<float>(), launch.output(0).size()))
      y = y > 0 ? std::nextafter(y, 2 * y) : 0;
  }
};

class PlantedEngine : public Engine {
  std::vector<StoreEntry> list_kernels() const override {
    return {{"Abs", DType::float32}, {"Neg", DType::float32}, {"Relu", DType::float32}};
  }
  std::shared_ptr<const Kernel> build(const Node& /*node*/) const override { return std::make_shared<PlantedKernel>(); }
};

}  // namespace

int treadle_plugin(int host_version, treadle::Registry* registry) {
  if (host_version == plugin_version) {
    registry->add_pass({"planted_pass", add_for_sub});
    registry->add_engine("planted", [](const Registry&) { return std::make_shared<PlantedEngine>(); });
  }
  return plugin_version;
}
