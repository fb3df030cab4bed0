#include "graph/structure.h"
#include "support/models.h"

namespace treadle {
namespace {

using namespace support;
using ::testing::HasSubstr;

TEST(Graph, PrintsSubgraphsWithWhatTheyCapture) {
  GraphBuilder builder;
  Value* flag = builder.input({"flag", DType::boolean});
  Value* x = builder.input({"x", DType::float32});
  const auto apply = [&](const char* op) {
    return [=](Builder& branch, const Values&) { return Values{branch.add(op, {x})}; };
  };
  builder.output("y", builder.add_if(flag, apply("Relu"), apply("Neg"))[0]);
  const std::string text = to_string(builder.graph());
  EXPECT_THAT(text, ::testing::ContainsRegex("If\\(.*flag.*, .*x.*\\) captures=1"));
  EXPECT_THAT(text, ::testing::ContainsRegex("\n      .* = Relu\\("));
  EXPECT_THAT(text, ::testing::ContainsRegex("\n      .* = Neg\\("));
}

TEST(Graph, KeepsUsersInStepWithEdits) {
  GraphBuilder builder;
  Value* x = builder.input({"x", DType::float32});
  Value* negated = builder.add("Neg", {x});
  Value* sum = builder.add("Add", {negated, negated});
  builder.output("y", sum);
  builder.graph().replace_uses(negated, x);
  EXPECT_TRUE(builder.graph().remove_unused());
  EXPECT_EQ(x->users(), (std::vector{sum->producer(), sum->producer()}));
  EXPECT_EQ(builder.graph().nodes().size(), 1);
}

TEST(Graph, IsCheckedForOrderAndSortedBackIntoIt) {
  GraphBuilder builder;
  Value* x = builder.input({"x", DType::float32});
  Value* first = builder.add("Neg", {x});
  Value* second = builder.add("Abs", {x});
  builder.output("y", first);
  first->producer()->set_input(0, second);
  EXPECT_THROW(check_graph(builder.graph()), ModelError);
  builder.graph().sort();
  EXPECT_NO_THROW(check_graph(builder.graph()));
  second->producer()->set_input(0, first);
  EXPECT_THAT(error_of([&] { builder.graph().sort(); }), HasSubstr("cycle"));
}

TEST(Graph, RefusesNodesThatBreakTheirSignature) {
  const auto error_with = [](const char* op, size_t inputs, const Attributes& attributes) {
    return error_of([&] {
      build({{"x", DType::boolean, Dimensions{2}}}, [&](Builder& b, const Values& in) {
        return Values{named(b, "bad").add(op, Values(inputs, in[0]), attributes)};
      });
    });
  };
  EXPECT_THAT(error_with("Exp", 1, {}), AllOf(HasSubstr("\"bad\""), HasSubstr("bool")));
  EXPECT_THAT(error_with("And", 1, {}), HasSubstr("\"bad\""));
  EXPECT_THAT(error_with("Not", 1, {{"colour", 1}}), HasSubstr("colour"));
  EXPECT_THAT(error_with("Nought", 1, {}), HasSubstr("Nought"));
}

TEST(StorageFormat, DerivesTheStorageShapeFromTheOrigin) {
  const Shape image{8, 3, 224, 224};
  EXPECT_EQ(StorageFormat::channels_last(4).storage_shape(image), (Shape{8, 224, 224, 3}));
  EXPECT_EQ((StorageFormat{.block_axis = 1, .block = 16}.storage_shape(image)), (Shape{8, 1, 224, 224, 16}));
  EXPECT_EQ((StorageFormat{.inserted_axes = {0, 2, 3}}.storage_shape(Shape{3})), (Shape{1, 3, 1, 1}));
  EXPECT_THROW(StorageFormat::channels_last(4).storage_shape(Shape{3}), ModelError);
}

TEST(StorageFormat, PadsBlocksWithZerosAndUnpacksAgain) {
  const StorageFormat panels{.order = {1, 0}, .block_axis = 1, .block = 2};
  const Tensor plain = tensor(DType::int32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor stored = tensor(DType::int32, panels.storage_shape(plain.shape()), Numbers(8, -1));
  panels.pack(plain, stored.data());
  EXPECT_EQ(numbers(stored), (Numbers{1, 2, 4, 5, 3, 0, 6, 0}));
  const Tensor unpacked(DType::int32, {2, 3});
  StorageFormat::named(panels.name()).unpack(stored.data(), unpacked);
  EXPECT_EQ(numbers(unpacked), numbers(plain));
}

}  // namespace
}  // namespace treadle
