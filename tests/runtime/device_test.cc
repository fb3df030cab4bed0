// Copies, streams, events and failures, on the fake device.
#include <random>
#include <set>

#include "support/models.h"
#include "support/real_models.h"
#include "treadle/testing/fake_engine.h"

namespace treadle {
namespace {

using namespace support;
using ::testing::HasSubstr;
using Action = testing::FakeDevice::Action;
using FakePointer = std::shared_ptr<testing::FakeDevice>;

FakePointer fake_device(int streams, uint64_t seed = 0, int64_t delay_us = 0) {
  return std::make_shared<testing::FakeDevice>(
      testing::FakeDeviceOptions{streams, std::chrono::microseconds(delay_us), seed});
}

CompileOptions on_device(const FakePointer& device, const testing::NodeFilter& filter = {}) {
  CompileOptions options{.engines = {"fake", "cpu", "reference"}};
  options.registry.add_engine(
      "fake", [=](const Registry& registry) { return testing::make_fake_engine(registry, device, filter); });
  return options;
}

bool agree(const Tensors& actual, const Tensors& expected) {
  return std::all_of(expected.begin(), expected.end(), [&](const auto& entry) {
    const Numbers wanted = numbers(entry.second);
    const Numbers got = numbers(actual.at(entry.first));
    double scale = 1;
    for (const double value : wanted) scale = std::max(scale, std::abs(value));
    return actual.at(entry.first).shape() == entry.second.shape() &&
           std::equal(got.begin(), got.end(), wanted.begin(),
                      [&](double a, double b) { return std::abs(a - b) <= 1e-4 * scale; });
  });
}

// Adds a seeded mix of independent, joined, data-dependent and nested work on values of the shape [n, 4].
class RandomWork {
 public:
  explicit RandomWork(uint64_t seed) : random_(seed) {}

  Values add(Builder& b, Values pool, int depth, int count) {
    for (int step = 0; step < count; ++step) pool.push_back(add_one(b, pool, depth));
    return {pool.back(), pool[pool.size() - 1 - random_() % count]};
  }

 private:
  Builder& next(Builder& b) { return named(b, "node" + std::to_string(nodes_++)); }

  Value* add_one(Builder& b, const Values& pool, int depth) {
    Value* x = pool[pool.size() - 1 - random_() % std::min<size_t>(pool.size(), 4)];
    Value* y = pool[random_() % pool.size()];
    const auto branch = [&](Builder& inner, const Values&) { return Values{add(inner, pool, depth - 1, 3)[0]}; };
    switch (random_() % (depth > 0 ? 9 : 7)) {
      case 0: return next(b).add("Sin", {y});
      case 1: return next(b).add("Tanh", {x});
      case 2: return next(b).add("MatMul", {x, b.constant(random_floats({4, 4}, random_()))});
      case 3: {
        Value* found = next(b).add("NonZero", {next(b).add("Greater", {y, b.scalar(0.123, DType::float32)})});
        return next(b).add(
            "Add",
            {x,
             next(b).add("Sin", {next(b).cast(next(b).add("ReduceSum", {found}, {{"keepdims", 0}}), DType::float32)})});
      }
      case 4: return next(b).add("Mul", {x, y});
      case 7:
        return next(b).add_if(next(b).add("Less", {next(b).add("ReduceSum", {x}), b.scalar(0.123, DType::float32)}),
                              branch, branch)[0];
      case 8: {
        const Values last = next(b).add_loop(
            b.integer(static_cast<int64_t>(random_() % 4)), nullptr, {x, y}, [&](Builder& body, const Values& p) {
              const Values made = add(body, {x, p[2], p[3]}, depth - 1, 3);
              return Values{p[1], made[0], random_() % 2 == 0 ? p[2] : made[1], made[1]};
            });
        return next(b).add(
            "Add", {next(b).add("Sub", {last[0], last[1]}), next(b).add("ReduceSum", {last[2]}, {{"keepdims", 0}})});
      }
      default: return next(b).add("Sub", {x, y});
    }
  }

  std::mt19937_64 random_;
  int nodes_ = 0;
};

Model random_work(uint64_t seed, const CompileOptions& options) {
  return build(
      {{"x", DType::float32, Dimensions{"n", 4}}},
      [=](Builder& b, const Values& in) { return RandomWork(seed).add(b, in, 2, 12); }, options);
}

Values diamond(Builder& b, const Values& in) {
  Value* top = named(b, "top").add("Sin", in);
  Value* left = named(b, "left").add("Exp", {top});
  Value* right = named(b, "right").add("MatMul", {top, b.constant(random_floats({4, 4}))});
  return {named(b, "bottom").add("Sub", {left, right})};
}

const ValueInfo rows_of_4{"x", DType::float32, Dimensions{"n", 4}};

TEST(Device, GetsEachValueOnceAndRunsBranchesOnStreamsOfTheirOwn) {
  const FakePointer device = fake_device(2);
  const Model model = build({rows_of_4}, diamond, on_device(device));
  device->clear_log();
  const Tensors inputs{{"x", random_floats({3, 4})}};
  EXPECT_TRUE(agree(Session(model).run(inputs), build({rows_of_4}, diamond).run(inputs)));
  EXPECT_EQ(device->count(Action::copy_to_device), 1);
  EXPECT_EQ(device->count(Action::copy_to_host), 1);
  std::map<std::string, int> streams;
  for (const auto& entry : device->log()) streams[entry.node] = entry.stream;
  EXPECT_NE(streams.at("left"), streams.at("right"));
}

TEST(Device, CopiesAConditionOnceAndKeepsCountersOnTheHost) {
  const FakePointer device = fake_device(1);
  const auto graph = [](Builder& b, const Values& in) {
    return b.add_while(
        {in[0], b.integer(0)},
        [](Builder& c, const Values& p) {
          return Values{c.add("Less", {c.add("ReduceMax", {p[0]}), c.scalar(8, DType::float32)})};
        },
        [](Builder& body, const Values& p) {
          return Values{body.add("Add", {p[0], p[0]}), body.add("Add", {p[1], body.integer(1)})};
        });
  };
  const Model model = build({rows_of_4}, graph, on_device(device));
  device->clear_log();
  EXPECT_EQ(numbers(model.run({{"x", tensor(DType::float32, {1, 4}, {1, 1, 1, 1})}}).at("y1")), Numbers{3});
  EXPECT_EQ(device->count(Action::copy_to_device), 1);
  // Four conditions and the result.
  EXPECT_EQ(device->count(Action::copy_to_host), 5);
}

TEST(Device, AgreesWithTheHostOnRandomWorkSplitAtRandom) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    const FakePointer device = fake_device(static_cast<int>(1 + seed % 4), seed, seed % 10 == 0 ? 30 : 0);
    const Model reference = random_work(seed, {.engines = {"reference"}, .optimize = false});
    Session session(random_work(seed, on_device(device, testing::random_share(seed % 3 == 0 ? 1 : 0.6, seed))));
    for (const int64_t rows : {3, 0, 5, 3}) {
      const Tensors inputs{{"x", random_floats({rows, 4}, seed)}};
      ASSERT_TRUE(agree(session.run(inputs), reference.run(inputs))) << rows << " rows";
    }
  }
}

TEST(Device, SkipsUnwantedAndConstantWorkWithNoRace) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(::testing::Message() << "seed " << seed);
    const auto graph = [=](Builder& b, const Values& in) {
      RandomWork work(seed);
      Values results = work.add(b, {b.constant(random_floats({3, 4}, seed))}, 0, 3);
      results.push_back(in[0]);
      for (int part = 0; part < 3; ++part) results.push_back(work.add(b, results, 2, 4)[0]);
      return results;
    };
    const ValueInfo x{"x", DType::float32, Dimensions{3, 4}};
    CompileOptions options = on_device(fake_device(3, seed), testing::random_share(0.6, seed));
    options.optimize = false;
    Session session(build({x}, graph, options));
    const Model reference = build({x}, graph, {.engines = {"reference"}, .optimize = false});
    std::mt19937_64 random(seed);
    for (int call = 0; call < 6; ++call) {
      const Tensors inputs{{"x", random_floats({3, 4}, random())}};
      Tensors expected = Session(reference).run(inputs);
      std::erase_if(expected, [&](const auto&) { return random() % 3 > 0; });
      Texts wanted;
      for (const auto& [name, result] : expected) wanted.push_back(name);
      ASSERT_TRUE(agree(session.run(inputs, {.outputs = wanted}), expected)) << "call " << call;
    }
  }
}

// Checks the split model against the single engine, and then that leaving out one event wait spoils it.
void check_split(const std::filesystem::path& path, const std::vector<Tensors>& runs, uint64_t seeds) {
  const Model single = compile(path);
  size_t spoilt = 0;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    const FakePointer device = fake_device(3, seed, 100);
    Session session(compile(path, on_device(device, testing::random_share(0.7, seed))));
    for (const Tensors& inputs : runs) EXPECT_TRUE(agree(session.run(inputs), single.run(inputs))) << "seed " << seed;
    if (device->count(Action::wait) == 0) continue;
    device->inject_fault(Action::wait);
    EXPECT_THAT(error_of([&] { session.run(runs[0]); }), HasSubstr("race")) << "seed " << seed;
    ++spoilt;
  }
  EXPECT_GT(spoilt, 0);
}

TEST(Device, SharesMiniLMWithTheCpu) {
  if (!minilm_path()) GTEST_SKIP() << "MiniLM could not be downloaded";
  check_split(*minilm_path(), {minilm_inputs(2, 3), minilm_inputs(1, 4)}, 2);
}

TEST(Device, SharesSileroWithTheCpu) {
  if (!silero_path()) GTEST_SKIP() << "there is no silero_vad.onnx";
  check_split(*silero_path(), {silero_inputs(1, 16000), silero_inputs(2, 8000), silero_inputs(1, 16000)}, 4);
}

TEST(Device, ReportsALateFailureAgainstItsNode) {
  const FakePointer device = fake_device(2);
  Session session(build({rows_of_4}, diamond, on_device(device)));
  for (const char* node : {"top", "left", "right", "bottom"}) {
    device->clear_log();
    session.run({{"x", random_floats({3, 4})}});
    std::vector<testing::FakeDevice::LogEntry> launches = device->log();
    std::erase_if(launches, [](const auto& entry) { return entry.action != Action::launch; });
    const auto position =
        std::find_if(launches.begin(), launches.end(), [&](const auto& entry) { return entry.node == node; });
    device->inject_fault(Action::launch, position - launches.begin(), /*is_late=*/true);
    EXPECT_THAT(error_of([&] { session.run({{"x", random_floats({3, 4})}}); }),
                ::testing::StartsWith("node \"" + std::string(node)));
  }
}

TEST(Device, SurvivesAFaultAtEachLaunchCopyAndAllocation) {
  for (const uint64_t seed : {1, 2, 3, 4}) {
    const FakePointer device = fake_device(3);
    const CompileOptions options = on_device(device, testing::random_share(0.7, seed));
    const Tensors inputs{{"x", random_floats({3, 4})}};
    const Tensors expected = random_work(seed, {}).run(inputs);
    const Model compiled = random_work(seed, options);
    const size_t weights = device->allocated_bytes();
    device->clear_log();
    Session(load(compiled.bytes(), {.registry = options.registry})).run(inputs);
    std::map<Action, size_t> earlier;
    for (const auto& entry : device->log()) {
      if (entry.action == Action::wait) continue;
      for (const bool is_late : {false, true}) {
        SCOPED_TRACE(::testing::Message() << "seed " << seed << ", action " << static_cast<int>(entry.action)
                                          << " after " << earlier[entry.action]);
        device->inject_fault(entry.action, earlier[entry.action], is_late);
        std::optional<Session> session;
        const auto load_and_run = [&] {
          if (!session) session.emplace(load(compiled.bytes(), {.registry = options.registry}));
          return session->run(inputs);
        };
        ASSERT_THAT(error_of(load_and_run), HasSubstr("injected fault"));
        ASSERT_TRUE(agree(load_and_run(), expected));
        session.reset();
        ASSERT_EQ(device->allocated_bytes(), weights);
      }
      ++earlier[entry.action];
    }
  }
}

}  // namespace
}  // namespace treadle
