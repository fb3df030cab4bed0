// The tools from C++, and what only a kernel or a device of the test's own can show.
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/models.h"
#include "treadle/npy.h"
#include "treadle/testing/fake_engine.h"

namespace treadle {
namespace {

using namespace support;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ExceptionDump : public ::testing::Test {
 protected:
  ~ExceptionDump() override { std::filesystem::remove_all(folder); }

  std::filesystem::path only_dump() const { return *std::filesystem::directory_iterator(folder); }

  const std::filesystem::path folder = ::testing::TempDir() + "treadle-dumps-" + std::to_string(getpid());
};

// Fills its output and its workspace, and fails.
class ScribblingKernel : public Kernel {
  std::string args_format() const override { return "{i0}{i1}{i2*}{o0}{ws*}{t}"; }
  WorkspaceBound workspace_bound() const override { return {.shared = 64}; }
  bool may_overwrite(size_t /*input*/) const override { return true; }

  void tile(Tiling& tiling) const override {
    tiling.parameters<uint8_t>() = 42;
    tiling.set_workspace(3);
  }

  void launch(Launch& launch) const override {
    struct Args {
      std::array<const float*, 4> inputs;
      float* z;
      uint8_t* workspace;
    };
    std::fill_n(launch.args<Args>().z, 4, -1.0F);
    std::fill_n(launch.args<Args>().workspace, 3, 7);
    throw KernelError("it has scribbled");
  }
};

class ScribblingEngine : public Engine {
  std::vector<StoreEntry> list_kernels() const override { return {{"Scribble"}}; }
  std::shared_ptr<const Kernel> build(const Node& /*node*/) const override {
    return std::make_shared<ScribblingKernel>();
  }
};

TEST_F(ExceptionDump, HoldsTheArgumentsTheTilingTheWorkspaceAndInputsThatNothingHasOverwritten) {
  Registry registry;
  registry.add_operator({.name = "Scribble",
                         .inputs = {required("x"), optional("bias"), variadic("ys")},
                         .outputs = {required("z", DType::float32)},
                         .infer = [](Inference& op) { op.set_output(0, op.input(0).shape); }});
  registry.add_engine("scribbling", [](const Registry&) { return std::make_shared<ScribblingEngine>(); });
  const Model model =
      build({{"x", DType::float32, Dimensions{4}}},
            [](Builder& graph, const Values& inputs) {
              const Values operands{graph.add("Neg", inputs), nullptr, graph.constant(random_floats({2, 3})),
                                    graph.scalar(1, DType::float32)};
              return Values{graph.add("Neg", {graph.add("Scribble", operands)})};
            },
            {.engines = {"scribbling", "cpu"}, .registry = registry});
  Session session(model, {.exception_dump = folder});
  EXPECT_THAT(error_of([&] { session.run({{"x", tensor(DType::float32, {4}, {1, 2, 3, 4})}}); }),
              HasSubstr("scribbled"));

  const auto saved = [&](const std::string& name) { return numbers(read_npy(only_dump() / (name + ".npy"))); };
  EXPECT_THAT(saved("input0"), ElementsAre(-1, -2, -3, -4));
  EXPECT_THAT(saved("output0"), ElementsAre(-1, -1, -1, -1));
  EXPECT_THAT(saved("workspace0"), ElementsAre(7, 7, 7));
  EXPECT_THAT(saved("tiling"), ElementsAre(42));
  EXPECT_EQ(saved("arguments").size(), 176);
  const nlohmann::json arguments = nlohmann::json::parse(std::ifstream(only_dump() / "dump.json"))["arguments"];
  EXPECT_EQ(arguments["sizes"].dump(), "[16,0,24,4,16,3,0]");
  EXPECT_EQ(arguments["map"][1].dump(),
            R"({"entry":2,"instance":1,"offset":16,"position":2,"role":"input","shape":[2,3]})");
  EXPECT_EQ(replay(only_dump(), {.registry = registry}).error, "it has scribbled");
}

TEST_F(ExceptionDump, LaysALateFaultOfADeviceAtItsOwnNodeAndReplaysIt) {
  const auto device =
      std::make_shared<testing::FakeDevice>(testing::FakeDeviceOptions{2, std::chrono::microseconds(200)});
  Registry registry;
  registry.add_engine("fake", [&](const Registry& in_use) { return testing::make_fake_engine(in_use, device); });
  const Model model = build({{"x", DType::float32, Dimensions{2}}},
                            [](Builder& graph, const Values& inputs) {
                              Value* flipped = named(graph, "first").add("Neg", inputs);
                              Value* squared = named(graph, "second").add("Mul", {flipped, flipped});
                              return Values{named(graph, "third").add("Sqrt", {squared})};
                            },
                            {.engines = {"fake"}, .optimize = false, .registry = registry});
  Session session(model, {.exception_dump = folder});
  device->inject_fault(testing::FakeDevice::Action::launch, /*skipped=*/1, /*is_late=*/true);
  EXPECT_THAT(error_of([&] { session.run({{"x", tensor(DType::float32, {2}, {2, 3})}}); }),
              HasSubstr("node \"second\""));

  device->inject_fault(testing::FakeDevice::Action::launch, /*skipped=*/0, /*is_late=*/true);
  const Replay again = replay(only_dump(), {.registry = registry});
  EXPECT_EQ(again.error, "an injected fault in a launch");
  EXPECT_EQ(again.error, again.recorded_error);
  EXPECT_THAT(numbers(replay(only_dump(), {.registry = registry}).outputs.at(0)), ElementsAre(4, 9));
}

Model negated_root(const CompileOptions& options) {
  return build(
      {{"x", DType::float32, Dimensions{2}}},
      [](Builder& graph, const Values& inputs) {
        Value* flipped = named(graph, "flip").add("Neg", inputs);
        flipped->name = "flipped";
        return Values{named(graph, "root").add("Sqrt", {flipped})};
      },
      options);
}

TEST(Observers, WorkTogetherInAGroup) {
  Numbers seen;
  const auto dump = make_dump({"flip*"}, [&](const DumpedValue& value) { seen = numbers(value.tensor); });
  const auto check = make_nan_check();
  const auto group = make_group({dump.get(), nullptr, check.get()});
  const Tensors inputs{{"x", tensor(DType::float32, {2}, {-4, 1})}};
  EXPECT_THAT(error_of([&] { negated_root({.keep = {"flipped"}}).run(inputs, {.observer = group.get()}); }),
              HasSubstr("node \"root\" (test):\n  it makes a NaN"));
  EXPECT_THAT(seen, ElementsAre(4, -1));
}

TEST(Verify, BisectsToAPassOfTheUser) {
  CompileOptions options;
  options.registry.add_pass({"drop_negation", [](Graph& graph) {
                               const std::vector<Rewrite> rewrites{{
                                   .name = "bypass",
                                   .pattern = pattern::op("Neg", {"x"}),
                                   .replace = [](const Match& match, Builder&) { return match["x"]; },
                               }};
                               return apply_rewrites(graph, rewrites);
                             }});
  const Tensors inputs{{"x", tensor(DType::float32, {2}, {-4, -1})}};
  EXPECT_EQ(verify(negated_root, options, inputs).pass, "drop_negation/bypass");
  options.disabled_passes = {"bypass"};
  EXPECT_TRUE(verify(negated_root, options, inputs).matches);
}

}  // namespace
}  // namespace treadle
