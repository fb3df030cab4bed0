// A small engine with each of the three parts: a kernel store, a graph optimiser and a kernel builder.
#include "plugin.h"

using namespace treadle;

namespace {

class RectifierKernel : public Kernel {
 public:
  explicit RectifierKernel(const Node& node) : slope_(node.op() == "LeakyRelu" ? node.attributes.real("alpha") : 0) {}

  std::string args_format() const override { return "{i0}{o0}{t}"; }
  bool may_overwrite(size_t /*input*/) const override { return true; }

  // Runs only when the shape has changed.
  void tile(Tiling& tiling) const override { tiling.parameters<int64_t>() = tiling.input(0).size(); }

  void launch(Launch& launch) const override {
    const Args& args = launch.args<Args>();
    launch.threads().run_ranges(*args.count, /*grain=*/4096, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t index = begin; index < end; ++index) {
        const float x = args.x[index];
        args.y[index] = x < 0 ? (slope_ == 0 ? 0 : slope_ * x) : x;
      }
    });
  }

 private:
  // One field for each token of the args format.
  struct Args {
    const float* x;
    float* y;
    const int64_t* count;
  };

  float slope_;
};

class RectifierEngine : public Engine {
  EngineOptions default_options() const override { return {{"merge", "on"}}; }
  void start(const EngineOptions& options) override { merges_ = options.at("merge") == "on"; }

  std::vector<StoreEntry> list_kernels() const override {
    return {{"Relu", DType::float32}, {"LeakyRelu", DType::float32}};
  }

  void optimize_partition(Graph& partition) const override {
    const std::vector<Rewrite> rewrites{{
        .name = "drop_second_relu",
        .pattern = pattern::op("Relu", {pattern::op("Relu", {"x"}).shared().as("first")}),
        .replace = [](const Match& match, Builder&) { return match["first"]; },
    }};
    if (merges_) apply_rewrites(partition, rewrites);
  }

  std::shared_ptr<const Kernel> build(const Node& node) const override {
    return std::make_shared<RectifierKernel>(node);
  }

  bool merges_ = true;
};

}  // namespace

std::shared_ptr<Engine> make_rectifier_engine(const Registry& /*registry*/) {
  return std::make_shared<RectifierEngine>();
}
