// The fake engine as a plug-in, so that the command and Python can use it too.
#include <charconv>

#include "treadle/extend/plugin.h"
#include "treadle/testing/fake_engine.h"

namespace {

using namespace treadle;

// Makes the device from its options, and leaves the rest to the kit's engine.
class ConfiguredEngine : public Engine {
 public:
  explicit ConfiguredEngine(Registry registry) : registry_(std::move(registry)) {}

  std::shared_ptr<Device> device() const override { return inner_->device(); }

 private:
  EngineOptions default_options() const override {
    return {{"streams", "2"}, {"delay_us", "0"}, {"percent", "100"}, {"seed", "0"}};
  }

  void start(const EngineOptions& options) override {
    const auto number = [&](const std::string& name) {
      const std::string& text = options.at(name);
      uint16_t value = 0;
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error != std::errc() || end != text.data() + text.size())
        throw ModelError("the option " + name + " must be a whole number below 65536");
      return value;
    };
    const testing::FakeDeviceOptions device{number("streams"), std::chrono::microseconds(number("delay_us")),
                                            number("seed")};
    inner_ = testing::make_fake_engine(registry_, std::make_shared<testing::FakeDevice>(device),
                                       testing::random_share(std::min(number("percent") / 100.0, 1.0), device.seed));
    inner_->initialize();
  }

  std::vector<StoreEntry> list_kernels() const override { return inner_->store(); }
  Verdict check(const Node& node) const override { return inner_->supports(node); }
  std::shared_ptr<const Kernel> build(const Node& node) const override { return inner_->create_kernel(node); }

  Registry registry_;
  std::shared_ptr<Engine> inner_;
};

}  // namespace

int treadle_plugin(int host_version, treadle::Registry* registry) {
  if (host_version == plugin_version) {
    registry->add_engine("fake", [](const Registry& in_use) { return std::make_shared<ConfiguredEngine>(in_use); });
  }
  return plugin_version;
}
