#include <random>

#include "support/allocations.h"
#include "support/models.h"
#include "support/real_models.h"

namespace treadle {
namespace {

using namespace support;
using ::testing::HasSubstr;

class AllocationWatch : public Observer {
 public:
  void before(const StepEvent& /*step*/) override { first = first.value_or(allocation_count()); }
  void after(const StepEvent& /*step*/) override { last = allocation_count(); }

  std::optional<size_t> first;
  size_t last = 0;
};

size_t allocations_in_steps(Session& session, const Tensors& inputs) {
  AllocationWatch watch;
  session.run(inputs, {.observer = &watch});
  return watch.last - watch.first.value();
}

Values dense_layers(Builder& b, const Values& in) {
  Value* value = in[0];
  for (int layer = 0; layer < 3; ++layer)
    value = b.add("Softmax", {b.add("MatMul", {value, b.constant(random_floats({64, 64}, layer))})});
  return {b.add("ReduceSum", {value})};
}

const ValueInfo rows_of_64{"x", DType::float32, Dimensions{"n", 64}};

TEST(Memory, IsNotAllocatedInAWarmRunOfMiniLM) {
  if (!minilm_path()) GTEST_SKIP() << "MiniLM could not be downloaded";
  Session session(compile(*minilm_path()), {.threads = 2});
  EXPECT_GT(allocations_in_steps(session, minilm_inputs(2, 24)), 0);
  EXPECT_EQ(allocations_in_steps(session, minilm_inputs(2, 24)), 0);
  EXPECT_EQ(allocations_in_steps(session, minilm_inputs(1, 17)), 0);
}

TEST(Memory, IsNotAllocatedInAWarmRunOfSilero) {
  if (!silero_path()) GTEST_SKIP() << "there is no silero_vad.onnx";
  Session session(compile(*silero_path()));
  session.run(silero_inputs(1, 16000));
  EXPECT_EQ(allocations_in_steps(session, silero_inputs(1, 16000)), 0);
}

TEST(Memory, IsNotAllocatedInAWarmRunOfALoop) {
  Session session(build({rows_of_64}, [](Builder& b, const Values& in) {
    return b.add_loop(b.integer(5), nullptr, in, [](Builder& body, const Values& p) {
      return Values{p[1], body.add("Tanh", {p[2]}), dense_layers(body, {p[2]})[0]};
    });
  }));
  session.run({{"x", random_floats({9, 64})}});
  EXPECT_EQ(allocations_in_steps(session, {{"x", random_floats({9, 64})}}), 0);
}

TEST(Memory, IsNotAllocatedToChooseOtherOutputs) {
  Session session(build({rows_of_64},
                        [](Builder& b, const Values& in) { return Values{dense_layers(b, in)[0], b.add("Neg", in)}; }));
  const Tensor inputs[] = {random_floats({9, 64})};
  Tensor outputs[2];
  session.run(inputs, outputs);
  outputs[1] = {};
  const size_t before = allocation_count();
  session.run(inputs, outputs, {.output_positions = std::span<const size_t>()});
  EXPECT_EQ(allocation_count(), before);
  EXPECT_FALSE(outputs[1]);
  const size_t beyond[] = {2};
  EXPECT_THAT(error_of([&] { session.run(inputs, outputs, {.output_positions = beyond}); }), HasSubstr("position 2"));
}

TEST(Memory, StaysWithinTheBoundAtRandomShapes) {
  const auto graph = [](Builder& b, const Values& in) {
    Value* positive = b.add(
        "Greater", {b.add("ReduceSum", {in[0], b.integers({1})}, {{"keepdims", 0}}), b.scalar(0, DType::float32)});
    Value* kept = b.add("Compress", {in[0], positive}, {{"axis", 0}});
    return b.add_if(
        in[1], [&](Builder& branch, const Values&) { return dense_layers(branch, {kept}); },
        [&](Builder& branch, const Values&) {
          return Values{branch.add("MatMul", {kept, branch.add("Transpose", {in[0]})})};
        });
  };
  const Model model = build({rows_of_64, {"c", DType::boolean, Dimensions{}}}, graph, {.ranges = {{"n", 0, 24}}});
  const size_t bound = model.memory_bound(2).value();
  Session session(model, {.threads = 2, .memory_limit = bound});
  const Tensor data = random_floats({48, 64});
  std::mt19937 random(0);
  for (int run = 0; run < 10'000; ++run) {
    const Tensor x = Tensor::borrow(DType::float32, {static_cast<int64_t>(random() % 25), 64},
                                    data.values<float>().data() + random() % (24 * 64));
    session.run({{"x", x}, {"c", Tensor::scalar(random() % 2 == 0)}});
    ASSERT_LE(session.memory_used(), bound);
  }
}

TEST(Memory, IsSharedByBranches) {
  const auto bound_with = [](size_t branches) {
    const auto graph = [&](Builder& b, const Values& in) {
      return b.add_case(in[1], std::vector<Builder::Body>(
                                   branches, [&](Builder& branch, const Values&) { return dense_layers(branch, in); }));
    };
    return build({rows_of_64, {"i", DType::int32, Dimensions{}}}, graph, {.ranges = {{"n", 1, 100}}})
        .memory_bound(1)
        .value();
  };
  EXPECT_EQ(bound_with(5), bound_with(2));
}

TEST(Memory, HoldsACarriedValueOnce) {
  const auto graph = [](Builder& b, const Values& in) {
    return b.add_loop(b.integer(5), nullptr, in,
                      [](Builder& body, const Values& p) { return Values{p[1], body.add("Tanh", {p[2]})}; });
  };
  const Model model = build({rows_of_64}, graph, {.ranges = {{"n", 1, 1000}}});
  EXPECT_LT(model.memory_bound(1).value() - model.report().output_bound.value(), 1.5 * 1000 * 64 * sizeof(float));
}

TEST(Memory, WithoutABoundNamesTheReason) {
  const Model open = build({rows_of_64}, dense_layers);
  EXPECT_FALSE(open.memory_bound());
  EXPECT_THAT(open.report().unbounded_reason, HasSubstr("\"n\""));
  const Model counted = build({{"n", DType::int64, Dimensions{}}}, [](Builder& b, const Values& in) {
    return Values{named(b, "count").add("Range", {b.integer(0), in[0], b.integer(1)})};
  });
  EXPECT_THAT(counted.report().unbounded_reason, HasSubstr("\"count\""));
}

TEST(Memory, LimitRefusesARunBeforehandAndTrimGivesAllBack) {
  Session session(build({rows_of_64}, dense_layers), {.threads = 1, .memory_limit = 100'000});
  EXPECT_THROW(session.run({{"x", random_floats({1000, 64})}}), LimitError);
  EXPECT_LE(session.memory_used(), 100'000);
  for (int round = 0; round < 2; ++round) {
    EXPECT_NEAR(numbers(session.run({{"x", random_floats({10, 64})}}).at("y0"))[0], 10, 1e-4);
    EXPECT_GT(session.memory_used(), 0);
    session.trim();
    EXPECT_EQ(session.memory_used(), 0);
  }
}

}  // namespace
}  // namespace treadle
