#include <thread>

#include "support/models.h"

namespace treadle {
namespace {

using namespace support;
using ::testing::HasSubstr;

Builder::Body number_branch(int64_t number) {
  return [=](Builder& b, const Values&) { return Values{b.integer(number)}; };
}

Values two_way(Builder& b, const Values& in) { return b.add_if(in[0], number_branch(0), number_branch(1)); }
Values three_way(Builder& b, const Values& in) {
  return b.add_case(in[0], {number_branch(0), number_branch(1), number_branch(2)});
}

// The selector is an input of unknown rank, one of fixed shape, and a constant: all three must agree.
double branch_taken(const Builder::Body& choice, const Tensor& selector) {
  const auto run = [&](const Model& model) { return numbers(model.run({{"c", selector}}).at("y0")).at(0); };
  const ValueInfo fixed{"c", selector.dtype(), Dimensions(selector.shape().begin(), selector.shape().end())};
  const double taken = run(build({{"c", selector.dtype()}}, choice));
  EXPECT_EQ(run(build({fixed}, choice)), taken);
  EXPECT_EQ(run(build({fixed}, [&](Builder& b, const Values&) { return choice(b, {b.constant(selector)}); })), taken);
  return taken;
}

TEST(If, TakesOneElementAsTrueUnlessItIsZero) {
  for (const Tensor& condition :
       {Tensor::scalar(true), Tensor::scalar<int64_t>(-3), Tensor::scalar(1e-8F), Tensor::scalar(NAN)}) {
    EXPECT_EQ(branch_taken(two_way, condition), 0);
  }
  for (const Tensor& condition :
       {Tensor::scalar<uint8_t>(0), Tensor::scalar(-0.0F), Tensor(DType::float16, {}), Tensor(DType::boolean, {1})}) {
    EXPECT_EQ(branch_taken(two_way, condition), 1);
  }
}

TEST(If, TakesAnyOtherTensorAsTrueIfItHasElements) {
  EXPECT_EQ(branch_taken(two_way, Tensor(DType::float32, {2, 3})), 0);
  EXPECT_EQ(branch_taken(two_way, Tensor(DType::float32, {2, 0})), 1);
}

TEST(Case, TakesTheLastBranchForAnIndexOutOfRange) {
  EXPECT_EQ(branch_taken(three_way, Tensor::scalar<int32_t>(0)), 0);
  EXPECT_EQ(branch_taken(three_way, Tensor::scalar<int32_t>(1)), 1);
  for (const int32_t index : {2, 3, -1}) EXPECT_EQ(branch_taken(three_way, Tensor::scalar(index)), 2);
  EXPECT_EQ(branch_taken(three_way, Tensor::scalar(int64_t{1} << 32)), 2);
}

TEST(ControlFlow, ThatIsMalformedIsRefused) {
  const auto error_with = [](DType dtype, const Builder::Body& body) {
    return error_of([&] { build({{"c", dtype, Dimensions{}}}, body); });
  };
  EXPECT_THAT(error_with(DType::string, two_way), HasSubstr("string"));
  EXPECT_THAT(error_with(DType::int32, [](Builder& b, const Values& in) { return b.add_case(in[0], {}); }),
              HasSubstr("branch"));
  const auto uneven = [](Builder& b, const Values& in) {
    return b.add_if(in[0], number_branch(0), [&](Builder&, const Values&) { return Values(2, in[0]); });
  };
  EXPECT_THAT(error_with(DType::int64, uneven), HasSubstr("outputs"));
}

TEST(If, DoesNothingOfAnUntakenBranch) {
  Session session(build(
      {{"c", DType::boolean, Dimensions{}}, {"x", DType::float32, Dimensions{"n"}}}, [](Builder& b, const Values& in) {
        const auto pairs = [&](Builder& branch, const Values&) {
          return Values{named(branch, "pairs").add("Reshape", {branch.add("Exp", {in[1]}), branch.integers({-1, 2})})};
        };
        return named(b, "choice").add_if(in[0], pairs, [&](Builder&, const Values&) { return Values{in[1]}; });
      }));
  const Tensor odd = random_floats({3});
  TraceLines trace;
  EXPECT_EQ(numbers(session.run({{"c", Tensor::scalar(false)}, {"x", odd}}, trace.options()).at("y0")), numbers(odd));
  for (const char* kind : {" condition ", " switch ", " pivot ", " done ", " join "})
    EXPECT_EQ(trace.count(kind), 1) << kind;
  EXPECT_EQ(trace.lines.size(), 5);
  EXPECT_THAT(error_of([&] { session.run({{"c", Tensor::scalar(true)}, {"x", odd}}); }),
              AllOf(HasSubstr("\"pairs\""), HasSubstr("in If \"choice\" branch 0")));
  EXPECT_EQ(session.run({{"c", Tensor::scalar(true)}, {"x", random_floats({4})}}).at("y0").shape(), (Shape{2, 2}));
}

// Swaps a and b n times, and also gives a + b.
Model swapping_loop() {
  const Dimensions scalar;
  return build({{"n", DType::int64, scalar}, {"a", DType::float32, scalar}, {"b", DType::float32, scalar}},
               [](Builder& b, const Values& in) {
                 const Values initial{in[0], b.add("Abs", {in[1]}), b.add("Abs", {in[2]})};
                 const Values last = b.add_while(
                     initial, [](Builder&, const Values& p) { return Values{p[0]}; },
                     [](Builder& body, const Values& p) {
                       return Values{body.add("Sub", {p[0], body.integer(1)}), p[2], p[1]};
                     });
                 return Values{last[1], last[2], b.add("Sub", {initial[1], initial[2]})};
               });
}

Numbers swapped(const Model& model, int64_t times, const RunOptions& options = {}) {
  Numbers results;
  for (const auto& entry :
       model.run({{"n", Tensor::scalar(times)}, {"a", Tensor::scalar(1.0F)}, {"b", Tensor::scalar(2.0F)}}, options)) {
    results.push_back(numbers(entry.second).at(0));
  }
  return results;
}

TEST(While, UpdatesCarriedValuesTogetherAndLeavesItsInputsAlone) {
  const Model model = swapping_loop();
  TraceLines trace;
  EXPECT_EQ(swapped(model, 0, trace.options()), (Numbers{1, 2, -1}));
  EXPECT_EQ(trace.count(" pivot"), 0);
  EXPECT_EQ(swapped(model, 3, trace.options()), (Numbers{2, 1, -1}));
  EXPECT_EQ(trace.count(" next"), 3);
}

TEST(While, ServesManyRunsAtOnceFromOnePlan) {
  const Model model = swapping_loop();
  std::vector<std::jthread> threads;
  for (int64_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&model, thread] {
      for (int64_t times = thread; times < 200; ++times) ASSERT_EQ(swapped(model, times)[0], 1 + times % 2);
    });
  }
}

TEST(Loop, DoesInvariantWorkOnceAndOnlyIfItIsEntered) {
  Session session(
      build({{"n", DType::int64, Dimensions{}}, {"i", DType::int64, Dimensions{}}}, [](Builder& b, const Values& in) {
        return b.add_loop(in[0], nullptr, {b.scalar(0, DType::float32)}, [&](Builder& body, const Values& p) {
          Value* step = named(body, "look-up").add("Gather", {body.constant(Tensor::of<float>({2}, {3, 5})), in[1]});
          return Values{p[1], named(body, "sum").add("Add", {p[2], step})};
        });
      }));
  TraceLines trace;
  const auto sum = [&](int64_t n, int64_t i) {
    return numbers(session.run({{"n", Tensor::scalar(n)}, {"i", Tensor::scalar(i)}}, trace.options()).at("y0"));
  };
  EXPECT_EQ(sum(4, 1), Numbers{20});
  EXPECT_EQ(trace.count("launch node \"look-up\""), 1);
  EXPECT_EQ(sum(0, 9), Numbers{0});
  EXPECT_THAT(error_of([&] { sum(1, 9); }), HasSubstr("\"look-up\""));
}

TEST(Loop, NestsWithCarriedValuesThatGrowAndStackedOutputs) {
  Session session(build({{"n", DType::int64, Dimensions{}}}, [](Builder& b, const Values& in) {
    return b.add_loop(in[0], nullptr, {b.integers({})}, [](Builder& outer, const Values& p) {
      Value* grown = outer.add_loop(p[0], nullptr, {p[2]}, [&](Builder& inner, const Values& q) {
        return Values{
            q[1],
            inner.add("Concat", {q[2], inner.add("Unsqueeze", {inner.add("Add", {p[0], q[0]}), inner.integers({0})})},
                      {{"axis", 0}})};
      })[0];
      return Values{p[1], grown, outer.add("Size", {grown})};
    });
  }));
  for (int run = 0; run < 2; ++run) {
    const Tensors results = session.run({{"n", Tensor::scalar<int64_t>(4)}});
    EXPECT_EQ(numbers(results.at("y0")), (Numbers{1, 2, 3, 3, 4, 5}));
    EXPECT_EQ(numbers(results.at("y1")), (Numbers{0, 1, 3, 6}));
    EXPECT_EQ(session.run({{"n", Tensor::scalar<int64_t>(0)}}).at("y1").shape(), Shape{0});
  }
}

}  // namespace
}  // namespace treadle
