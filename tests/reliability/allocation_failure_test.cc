// Each allocation of a call fails in turn. The call then fails cleanly or copes, and the next one works.
#include <unistd.h>

#include <filesystem>
#include <new>

#include "reliability/workload.h"
#include "support/allocations.h"
#include "support/folders.h"

namespace treadle::support {
namespace {

// Calls `check` after each attempt, with whether it succeeded. The short form tries every `stride`-th allocation.
void fail_each_allocation(size_t stride, const std::function<void()>& call, const std::function<void(bool)>& check) {
  size_t refusals = 0;
  bool has_failed = true;
  for (size_t skipped = 0; has_failed && !::testing::Test::HasFailure(); skipped += is_stress_test() ? 1 : stride) {
    SCOPED_TRACE(skipped);
    bool has_succeeded = false;
    {
      const FailingAllocation failure(skipped);
      try {
        call();
        has_succeeded = true;
      } catch (const std::bad_alloc&) {
        ++refusals;
      } catch (const LimitError&) {
        ++refusals;
      }
      has_failed = failure.has_failed();
    }
    check(has_succeeded);
  }
  EXPECT_GT(refusals, 0);
}

// `make` gives the model, or fails.
void try_making(size_t stride, const std::function<Model()>& make, const Tensors& inputs) {
  const Numbers expected = numbers(make().run(inputs).begin()->second);
  const auto is_expected = ::testing::Pointwise(::testing::DoubleNear(1e-3), expected);
  std::optional<Model> model;
  fail_each_allocation(
      stride, [&] { model = make(); },
      [&](bool has_succeeded) {
        if (!has_succeeded) return;
        EXPECT_THAT(numbers(model.value().run(inputs).begin()->second), is_expected);
      });
}

TEST(AllocationFailure, WhileImportingAndCompiling) {
  const std::filesystem::path path = source_folder() / "examples/shapes/shapes.onnx";
  const ValueInfo image = compile(path).inputs().front();
  Shape shape;
  for (const Dimension& dimension : image.shape.value()) shape.push_back(dimension.size >= 0 ? dimension.size : 1);
  try_making(37, [&] { return compile(path); }, {{image.name, random_floats(shape)}});
}

TEST(AllocationFailure, WhileBuildingAndCompilingALoop) { try_making(37, mixed_model, mixed_inputs(2, 3)); }

TEST(AllocationFailure, WhileLoading) {
  const Model model = mixed_model();
  try_making(3, [&] { return load(model.bytes()); }, mixed_inputs(2, 3));
}

TEST(AllocationFailure, WhileStartingOrGrowingASession) {
  const Model model = mixed_model();
  const Tensors small = mixed_inputs(1, 2);
  const Tensors large = mixed_inputs(3, 20);
  const Tensors expected = model.run(large);
  std::optional<Session> session;
  fail_each_allocation(
      1,
      [&] {
        session.emplace(model).run(small);
        session->run(large);
      },
      [&](bool) { EXPECT_TRUE(have_same_bits(session ? session->run(large) : model.run(large), expected)); });
}

TEST(AllocationFailure, LeavesTheStateAsItWas) {
  const auto append = [](Builder& graph, const Values& inputs) {
    return Values{graph.add("Concat", {inputs[1], inputs[0]}, {{"axis", 0}}), graph.add("Neg", {inputs[0]})};
  };
  const Model model = build({{"x", DType::float32, Dimensions{"n"}}, {"past", DType::float32, Dimensions{"past"}}},
                            append, {.state = {{"past", "y0"}}});
  const Tensors first{{"x", tensor(DType::float32, {1}, {1})}};
  const Tensors second{{"x", tensor(DType::float32, {2}, {2, 3})}};
  Session session(model);
  session.run(first);
  fail_each_allocation(
      1, [&] { session.run(second); },
      [&](bool has_succeeded) {
        if (!has_succeeded) session.run(second);
        EXPECT_THAT(numbers(session.get_state().at("past")), ::testing::ElementsAre(1, 2, 3));
        session = Session(model);
        session.run(first);
      });
}

TEST(AllocationFailure, WhileSavingLeavesTheOldFileOrTheNew) {
  const std::filesystem::path folder = build_folder() / ("saved-" + std::to_string(getpid()));
  const std::filesystem::path path = folder / "model.trdl";
  std::filesystem::create_directory(folder);
  const Model older = build({{"x", DType::float32}}, [](Builder&, const Values& inputs) { return inputs; });
  const Model newer = mixed_model();
  older.save(path);
  fail_each_allocation(
      1, [&] { newer.save(path); },
      [&](bool has_succeeded) {
        EXPECT_EQ(load(path, {.check_weights = true}).outputs().size(), has_succeeded ? 2 : 1);
        EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
        older.save(path);
      });
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace treadle::support
