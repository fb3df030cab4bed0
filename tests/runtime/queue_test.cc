#include <thread>

#include "support/models.h"

namespace treadle {
namespace {

using namespace support;
using ::testing::HasSubstr;

// Sums the lists from the queue "in" until it is closed, and puts each running total on "out".
Model summing_loop() {
  return build({}, [](Builder& b, const Values&) {
    return b.add_loop(nullptr, b.constant(Tensor::scalar(true)), {b.integer(0)}, [](Builder& body, const Values& p) {
      const Attributes source{
          {"queue_name", "in"},   {"queue_depth", 8},     {"dtypes", Integers{static_cast<int64_t>(DType::int64)}},
          {"ranks", Integers{1}}, {"dims", Integers{-1}}, {"with_status", 1}};
      const Node& item = body.add_node("Dequeue", {}, source, 2);
      Value* total = body.add("Add", {p[2], body.add("ReduceSum", {item.output(0)}, {{"keepdims", 0}})});
      body.add_node("Enqueue", {total}, {{"queue_name", "out"}}, 0);
      return Values{item.output(1), total};
    });
  });
}

TEST(Queue, StreamsTenThousandItemsThroughOneRunInFlatMemory) {
  constexpr int64_t items = 10'000;
  Session session(summing_loop());
  EXPECT_EQ(session.queue("in")->depth(), 8);
  EXPECT_EQ(session.queue("out")->depth(), 100);
  const std::jthread producer([queue = session.queue("in")] {
    for (int64_t item = 0; item < items; ++item)
      queue->push({tensor(DType::int64, {1 + item % 50}, Numbers(1 + item % 50, 1))});
    queue->close();
  });
  size_t early_memory = 0;
  const std::jthread consumer([&, queue = session.queue("out")] {
    double total = 0;
    for (int64_t item = 0; item < items; ++item) {
      EXPECT_EQ(numbers(queue->pop().value().at(0)), Numbers{total += static_cast<double>(1 + item % 50)});
      if (item == 100) early_memory = session.memory_used();
    }
  });
  EXPECT_EQ(numbers(session.run({}).at("y0")), Numbers{items * 25.5});
  EXPECT_EQ(session.memory_used(), early_memory);
}

TEST(Queue, WaitsUntilTheRunIsCancelledOrOutOfTime) {
  Session session(summing_loop());
  EXPECT_THROW(session.run({}, {.timeout = 0.02}), Cancelled);
  session.queue("in")->push({Tensor::of<int64_t>({1}, {5})});
  const std::jthread canceller([&] {
    session.queue("out")->pop();
    session.cancel();
  });
  EXPECT_THROW(session.run({}), Cancelled);
  session.queue("in")->close();
  EXPECT_EQ(numbers(session.run({}).at("y0")), Numbers{0});
}

TEST(Queue, NamesAWrongItemAndAWrongName) {
  Session session(summing_loop());
  session.queue("in")->push({Tensor::of<float>({1}, {5})});
  EXPECT_THAT(error_of([&] { session.run({}); }), HasSubstr("is float32, not int64"));
  EXPECT_THAT(error_of([&] { session.queue("inn"); }), HasSubstr("\"in\", \"out\""));
}

}  // namespace
}  // namespace treadle
