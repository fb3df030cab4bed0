// Inputs and outputs in a device's memory.
#include <cstring>

#include "support/models.h"
#include "treadle/testing/fake_engine.h"

namespace treadle {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class DeviceTensorTest : public ::testing::Test {
 protected:
  using Action = testing::FakeDevice::Action;

  // All but Abs runs on the device.
  Model build(const Builder::Body& body) const {
    CompileOptions options{.engines = {"fake", "reference"}};
    options.registry.add_engine("fake", [device = device_](const Registry& registry) {
      return testing::make_fake_engine(
          registry, device, [](const Node& node) { return Verdict{node.op() != "Abs", "left to the host"}; });
    });
    return support::build({{"x", DType::float32, std::vector<Dimension>{"n"}}}, body, options);
  }

  Tensor uploaded(const support::Numbers& values) const {
    const Tensor source = support::tensor(DType::float32, {std::ssize(values)}, values);
    const std::shared_ptr<void> memory(device_->allocate(source.bytes()),
                                       [device = device_](void* address) { device->release(address); });
    std::memcpy(device_->reach(memory.get(), source.bytes()), source.data(), source.bytes());
    return Tensor::on_device(device_->id(), source.dtype(), source.shape(), memory.get(), memory);
  }

  support::Numbers downloaded(const Tensor& tensor) const {
    EXPECT_EQ(tensor.device(), device_->id());
    return support::numbers(
        Tensor::borrow(tensor.dtype(), tensor.shape(), device_->reach(tensor.data(), tensor.bytes())));
  }

  size_t crossings() const { return device_->count(Action::copy_to_device) + device_->count(Action::copy_to_host); }

  static Values negated(Builder& b, const Values& in) { return {b.add("Neg", {in[0]})}; }

  std::shared_ptr<testing::FakeDevice> device_ = std::make_shared<testing::FakeDevice>();
};

TEST_F(DeviceTensorTest, NothingCrossesToTheHostWhereTheDeviceDoesAllTheWork) {
  Session session(build(negated));
  EXPECT_THAT(downloaded(session.run({{"x", uploaded({1, -2})}}, {.keep_on_device = true}).at("y0")),
              ElementsAre(-1, 2));
  const Tensor given = uploaded({0, 0, 0});
  session.run({{"x", uploaded({3, 4, 5})}}, {.out = {{"y0", given}}});
  EXPECT_THAT(downloaded(given), ElementsAre(-3, -4, -5));
  EXPECT_EQ(crossings(), 0);
}

TEST_F(DeviceTensorTest, RunsWithTensorsOfTheHostAndOfTheDeviceAlternate) {
  Session session(build(negated));
  EXPECT_THAT(support::numbers(session.run({{"x", uploaded({1})}}).at("y0")), ElementsAre(-1));
  const Tensor two = Tensor::of<float>({1}, {2});
  EXPECT_THAT(downloaded(session.run({{"x", two}}, {.keep_on_device = true}).at("y0")), ElementsAre(-2));
  EXPECT_THAT(support::numbers(session.run({{"x", two}}).at("y0")), ElementsAre(-2));
}

TEST_F(DeviceTensorTest, WhatTheHostTouchesGoesThroughIt) {
  Session session(build([](Builder& b, const Values& in) {
    Value* made = b.add("Neg", {in[0]});
    return Values{b.add("Abs", {in[0]}), made, b.add("Abs", {made}), in[0], b.add("NonZero", {in[0]})};
  }));
  const Tensor given = uploaded({9, 9});
  const Tensors results = session.run({{"x", uploaded({0, -2})}}, {.out = {{"y1", given}}, .keep_on_device = true});
  EXPECT_THAT(downloaded(results.at("y0")), ElementsAre(0, 2));
  EXPECT_EQ(results.at("y1").data(), given.data());
  EXPECT_THAT(downloaded(given), ElementsAre(0, 2));
  EXPECT_THAT(downloaded(results.at("y2")), ElementsAre(0, 2));
  EXPECT_THAT(downloaded(results.at("y3")), ElementsAre(0, -2));
  EXPECT_THAT(downloaded(results.at("y4")), ElementsAre(1));
}

TEST_F(DeviceTensorTest, OneValueCanBeTwoOutputs) {
  const Model model = build([](Builder& b, const Values& in) { return Values(2, b.add("Neg", {in[0]})); });
  for (const auto& [name, result] : model.run({{"x", uploaded({7})}}, {.keep_on_device = true}))
    EXPECT_THAT(downloaded(result), ElementsAre(-7)) << name;
}

TEST_F(DeviceTensorTest, AnOutputOutlivesItsModelAndThenGivesItsMemoryBack) {
  Tensor result = build(negated).run({{"x", uploaded({1})}}, {.keep_on_device = true}).at("y0");
  EXPECT_THAT(downloaded(result), ElementsAre(-1));
  result = {};
  EXPECT_EQ(device_->allocated_bytes(), 0);
}

TEST_F(DeviceTensorTest, ATensorOfAnotherDeviceIsRefused) {
  const Tensor foreign = Tensor::on_device({DeviceId::cuda, 1}, DType::float32, {1}, nullptr);
  Session session(build(negated));
  EXPECT_THAT(support::error_of([&] { session.run({{"x", foreign}}); }),
              HasSubstr("input \"x\":\n  it is in the memory of CUDA device 1"));
  EXPECT_THAT(support::error_of([&] { session.run({{"x", uploaded({1})}}, {.out = {{"y0", foreign}}}); }),
              HasSubstr("output \"y0\":\n  it is in the memory of CUDA device 1"));
  EXPECT_THAT(support::numbers(session.run({{"x", Tensor::of<float>({1}, {2})}}).at("y0")), ElementsAre(-2));
}

}  // namespace
}  // namespace treadle
