#include <cstring>
#include <thread>

#include "support/models.h"
#include "treadle/testing/conformance.h"
#include "treadle/testing/fake_engine.h"
#include "treadle/testing/magic_operator.h"

namespace treadle::testing {
namespace {

using namespace support;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const ValueInfo one_float{"x", DType::float32, Dimensions{}};

Model single_node(const Scope& scope, const std::string& type) {
  return build({one_float}, [&](Builder& b, const Values& in) { return Values{b.add(type, in)}; }, scope.options());
}

double result_of(const Model& model) { return numbers(model.run({{"x", Tensor::scalar(-3.0F)}}).at("y0")).at(0); }

MagicOperator giving(const std::string& type, float value) {
  return MagicOperator(type).kernel([=](MagicCall& call) { *call.outputs[0].as<float>() = value; });
}

TEST(MagicOperator, HasZeroedBuffersThatRunsDoNotClear) {
  std::vector<std::vector<std::byte>> seen;
  Scope scope;
  scope.install(MagicOperator("Two").capacity(1, 4096).kernel([&](MagicCall& call) {
    EXPECT_EQ(call.type, "Two");
    for (const MagicOutput& output : call.outputs) seen.emplace_back(output.buffer.begin(), output.buffer.end());
    *call.outputs[0].as<float>() += *call.inputs[0].as<float>();
  }));
  const Model model = build(
      {one_float}, [](Builder& b, const Values& in) { return b.add_node("Two", in, {}, 2).outputs(); },
      scope.options());
  EXPECT_EQ(result_of(model), -3);
  EXPECT_EQ(seen, (std::vector{std::vector<std::byte>(128), std::vector<std::byte>(4096)}));
  EXPECT_EQ(result_of(model), -6);
}

TEST(MagicOperator, DrivesAWhileLoop) {
  int conditions = 0;
  int bodies = 0;
  Scope scope;
  scope.install(MagicOperator("Below")
                    .inputs_on(Residence::host)
                    .outputs_on(Residence::host)
                    .dtype(0, DType::boolean)
                    .kernel([&](MagicCall& call) {
                      ++conditions;
                      *call.outputs[0].as<bool>() = *call.inputs[0].as<int32_t>() < 5;
                    }));
  scope.install(MagicOperator("Next").kernel([&](MagicCall& call) {
    ++bodies;
    *call.outputs[0].as<int32_t>() = *call.inputs[0].as<int32_t>() + 1;
  }));
  const auto apply = [](const char* op) {
    return [=](Builder& b, const Values& carried) { return Values{b.add(op, carried)}; };
  };
  Session session(build(
      {{"x", DType::int32, Dimensions{}}},
      [&](Builder& b, const Values& in) { return b.add_while(in, apply("Below"), apply("Next")); }, scope.options()));
  for (int run = 1; run <= 2; ++run) {
    EXPECT_EQ(numbers(session.run({{"x", Tensor::scalar<int32_t>(0)}}).at("y0")), Numbers{5});
    EXPECT_EQ(conditions, 6 * run);
    EXPECT_EQ(bodies, 5 * run);
  }
}

TEST(MagicOperator, OnTheHostGetsOneCopyOfADeviceValue) {
  Scope scope;
  scope.install(giving("Source", 4));
  scope.install(MagicOperator("Sum").inputs_on(Residence::host).outputs_on(Residence::host).kernel([](MagicCall& call) {
    *call.outputs[0].as<float>() = *call.inputs[0].as<float>() + *call.inputs[1].as<float>();
  }));
  const auto graph = [](Builder& b, const Values& in) { return Values{b.add("Sum", Values(2, b.add("Source", in)))}; };
  EXPECT_EQ(result_of(build({one_float}, graph, scope.options())), 8);
  EXPECT_EQ(scope.device()->count(FakeDevice::Action::copy_to_host), 1);
  EXPECT_EQ(scope.device()->count(FakeDevice::Action::copy_to_device), 0);
}

TEST(MagicOperator, PassesItsFailureOnAndRunsAgain) {
  bool has_failed = false;
  Scope scope;
  scope.install(MagicOperator("Shaky").kernel([&](MagicCall&) {
    if (!std::exchange(has_failed, true)) throw std::domain_error("not yet");
  }));
  const Model model = single_node(scope, "Shaky");
  EXPECT_THAT([&] { result_of(model); }, ::testing::ThrowsMessage<std::domain_error>("not yet"));
  EXPECT_EQ(result_of(model), 0);
}

TEST(MagicOperator, HidesOlderOperatorsWithinItsScopeAlone) {
  Scope outer;
  EXPECT_EQ(result_of(single_node(outer, "Abs")), 3);
  outer.install(giving("Abs", 1));
  {
    Scope inner(outer);
    inner.install(giving("Abs", 7)).install(giving("Abs", 2));
    EXPECT_EQ(result_of(single_node(inner, "Abs")), 2);
    std::jthread([] { EXPECT_EQ(result_of(single_node(Scope(), "Abs")), 3); });
  }
  EXPECT_EQ(result_of(single_node(outer, "Abs")), 1);
}

TEST(MagicOperator, MisusedIsAnError) {
  Scope scope;
  scope.install(MagicOperator("Idle")).install(MagicOperator("Large").kernel([](MagicCall& call) {
    call.outputs[0].shape = {33};
  }));
  EXPECT_THAT(error_of([&] { single_node(scope, "Idle"); }), HasSubstr("no kernel"));
  EXPECT_THAT(error_of([&] { result_of(single_node(scope, "Large")); }),
              HasSubstr("132 bytes, above its capacity of 128"));
  const Model outliving = single_node(Scope(scope).install(giving("Brief", 1)), "Brief");
  EXPECT_THAT(error_of([&] { result_of(outliving); }), HasSubstr("has ended"));
  EXPECT_THAT(error_of([&] { single_node(scope, "Brief"); }), HasSubstr("Brief"));
}

TEST(FakeDeviceDeathTest, FaultsWhenTheHostTouchesItsMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  FakeDevice device;
  auto* memory = static_cast<volatile char*>(device.allocate(64));
  EXPECT_DEATH(*memory = 1, "");
}

TEST(FakeDevice, FindsARaceWhateverTheTiming) {
  FakeDevice device;
  const std::unique_ptr<Stream> writer = device.create_stream();
  const std::unique_ptr<Stream> reader = device.create_stream();
  const std::unique_ptr<Event> written = device.create_event();
  void* memory = device.allocate(4);
  const int32_t source = 7;
  int32_t target = 0;
  writer->copy(CopyKind::to_device, memory, &source, 4);
  writer->record(*written);
  EXPECT_THAT(error_of([&] { reader->copy(CopyKind::to_host, &target, memory, 4); }), HasSubstr("race"));
  reader->wait(*written);
  reader->copy(CopyKind::to_host, &target, memory, 4);
  reader->synchronize();
  EXPECT_EQ(target, 7);
}

TEST(Conformance, HoldsForTheCpuEngineAndTheFakeOne) {
  const Scope scope({.streams = 3});
  for (const char* engine : {"cpu", "fake"}) {
    const ConformanceReport report = check_conformance(scope.registry(), engine);
    EXPECT_THAT(report.failures, IsEmpty()) << engine;
    EXPECT_GT(report.passed.size(), 4 * report.refused.size()) << engine;
  }
}

TEST(Conformance, NamesTheCaseThatAnEngineGetsWrong) {
  struct Careless : Engine {
    struct Copying : Kernel {
      void launch(Launch& launch) const override {
        std::memcpy(launch.output(0).data, launch.input(0).data, launch.input(0).bytes());
      }
    };
    std::vector<StoreEntry> list_kernels() const override { return {{"Abs"}}; }
    std::shared_ptr<const Kernel> build(const Node& /*node*/) const override { return std::make_shared<Copying>(); }
  };
  Registry registry;
  registry.add_engine("careless", [](const Registry&) { return std::make_shared<Careless>(); });
  EXPECT_THAT(check_conformance(registry, "careless").failures,
              ::testing::Contains(::testing::StartsWith("Abs: at m = 3 and n = 5, y0 has -")));
}

}  // namespace
}  // namespace treadle::testing
