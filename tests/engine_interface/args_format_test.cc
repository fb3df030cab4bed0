#include "engine_interface/args_format.h"

#include <gmock/gmock.h>

#include "graph/context.h"
#include "treadle/extend/engine.h"
#include "treadle/extend/inference.h"
#include "treadle/graph_builder.h"
#include "treadle/treadle.h"

namespace treadle {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Inputs: x, an absent optional bias, and variadic ys of [2, 3] and []. Output: z.
class ArgsFormat : public ::testing::Test {
 protected:
  ArgsFormat() {
    const auto input = [&](Dims shape) {
      return graph.add_input("", {.dtype = DType::float32, .shape = std::move(shape)});
    };
    node = &graph.insert(definition, {input({4}), nullptr, input({2, 3}), input({})}, 1);
  }

  ArgsLayout layout_of(std::string_view format) const { return lay_out_args(format, *node); }
  std::string printed(std::string_view format) const { return print_args_format(parse_args_format(format, *node)); }
  static ArgsMapEntry in(size_t entry, size_t instance) { return {Role::input, entry, instance}; }
  static ArgsMapEntry out(size_t entry, size_t instance) { return {Role::output, entry, instance}; }

  OpDefinition definition{
      .name = "Described", .inputs = {required("x"), optional("bias"), variadic("ys")}, .outputs = {required("z")}};
  Graph graph{std::make_shared<GraphContext>(Registry::empty())};
  Node* node = nullptr;
};

TEST_F(ArgsFormat, SlotsWorkspacesAndTiling) {
  const ArgsLayout layout = layout_of("{i0}{i1}{i2*}{o0}{ws*}{t}");
  EXPECT_EQ(layout.bytes, 176);
  EXPECT_THAT(layout.sizes, ElementsAre(0, 0, 0, 0, 0));
  EXPECT_THAT(layout.map, ElementsAre(in(0, 0), in(2, 1), in(3, 2), out(4, 0)));
  EXPECT_THAT(layout.offsets, ElementsAre(0, 8, 16, 24, 32));
}

TEST_F(ArgsFormat, ADescriptorAddsItsSizeAndNoMapEntry) {
  const ArgsLayout layout = layout_of("{i0}{i_desc2}{o0}");
  EXPECT_EQ(layout.bytes, 88);
  EXPECT_THAT(layout.sizes, ElementsAre(0, 72, 0));
  EXPECT_THAT(layout.map, ElementsAre(in(0, 0), out(2, 0)));
  EXPECT_THAT(layout_of("{i_desc2*}").sizes, ElementsAre(64));
}

TEST_F(ArgsFormat, ADescriptorHasRoomForTheHighestRankWhereItIsUnknown) {
  node->input(2)->type = Type::of_unknown_rank(DType::float32);
  EXPECT_EQ(layout_of("{i_desc2*}").bytes, 8 + (16 + 8 * 25) + (16 + 8));
}

TEST_F(ArgsFormat, HiddenInputsPaddingAndInstances) {
  const ArgsLayout layout = layout_of("{ffts_addr}{hi.hcom0*}{}{i_instance1}{o_instance*}");
  EXPECT_EQ(layout.bytes, 40);
  EXPECT_THAT(layout.sizes, ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(layout.map, ElementsAre(in(2, 1), out(3, 0)));
  EXPECT_THAT(layout.offsets, ElementsAre(8, 16, 24, 32));
}

TEST_F(ArgsFormat, ALiteralAddsAnEntryAndNoMapEntry) {
  const ArgsLayout layout = layout_of("{i0}{#7}{o0}");
  EXPECT_EQ(layout.bytes, 24);
  EXPECT_THAT(layout.sizes, ElementsAre(0, 0, 0));
  EXPECT_THAT(layout.map, ElementsAre(in(0, 0), out(2, 0)));
  EXPECT_EQ(layout_of("{.32b}{#.32b4294967295}").bytes, 8);
}

TEST_F(ArgsFormat, NoFormatIsAllInputsThenAllOutputs) {
  const ArgsLayout layout = layout_of("");
  EXPECT_THAT(layout.sizes, ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(layout.map, ElementsAre(in(0, 0), in(1, 1), in(2, 2), out(3, 0)));
}

TEST_F(ArgsFormat, AFoldedListFollowsTheLastField) {
  const ArgsLayout layout = layout_of("{i2}{o0}");
  EXPECT_EQ(layout.bytes, 32);
  EXPECT_THAT(layout.map, ElementsAre(in(0, 1), in(1, 2), out(2, 0)));
  EXPECT_THAT(layout.offsets, ElementsAre(16, 24, 8));
}

TEST_F(ArgsFormat, PrintingPutsAStarAfterEachUnfoldedIndex) { EXPECT_EQ(printed("{i*}"), "{i0*}{i1*}{i2}"); }

TEST_F(ArgsFormat, PrintingAndParsingAgainGivesTheSameTokens) {
  for (const char* format : {"", "{i*}{o*}{i2*}{i_desc2}{i_desc2*}{i_instance*}{o_instance0}{ws3}{ws*}{t}",
                             "{}{.32b}{#18446744073709551615}{#.32b7}{hi.hcom2*}{ffts_addr}"}) {
    EXPECT_EQ(parse_args_format(printed(format), *node), parse_args_format(format, *node)) << format;
  }
}

TEST_F(ArgsFormat, ABadTokenIsAnErrorWithItsPosition) {
  for (const std::string format :
       {"i0", "{i0", "{i}", "{i3}", "{i_instance3}", "{zz}", "{#x}", "{i1x2}", "{#.32b4294967296}", "{i_desc0}",
        "{hi.0*}", "{hi.hcom0}", "{ws16}", "{#-1}", "{tt}"}) {
    EXPECT_THAT([&] { layout_of(format); }, ThrowsMessage<ModelError>(HasSubstr("position 0"))) << format;
    EXPECT_THAT([&] { layout_of("{t}" + format); }, ThrowsMessage<ModelError>(HasSubstr("position 3"))) << format;
  }
  EXPECT_THAT([&] { layout_of("{i0} {o0}"); }, ThrowsMessage<ModelError>(HasSubstr("position 4")));
}

TEST_F(ArgsFormat, AnOverflowOfTheTotalIsAnError) {
  node->input(2)->type = Type::of_unknown_rank(DType::float32);
  std::string format;
  for (int count = 0; count < 70'000; ++count) format += "{i_desc2*}";
  EXPECT_THROW(layout_of(format), LimitError);
}

// Writes the rank and the dimensions of each input, then its first element, all read from the argument block.
class DescribingKernel : public Kernel {
  std::string args_format() const override { return "{i_desc0}{o0}{#.32b7}{.32b}"; }

  void launch(Launch& launch) const override {
    struct Args {
      const int64_t* descriptor;
      int64_t* result;
      uint32_t seven;
    };
    const Args& args = launch.args<Args>();
    const int64_t* shape = args.descriptor + 1;
    const auto* addresses = reinterpret_cast<const int64_t* const*>(args.descriptor + args.descriptor[0] / 8);
    int64_t* next = args.result;
    for (size_t input = 0; input < launch.input_count(); ++input, shape += 1 + (*shape >> 32)) {
      const int64_t rank = *next++ = *shape & UINT32_MAX;
      next = std::copy_n(shape + 1, rank, next);
      *next++ = *addresses[input];
    }
    *next = args.seven;
  }
};

class DescribingEngine : public Engine {
  std::vector<StoreEntry> list_kernels() const override { return {{"Describe"}}; }
  std::shared_ptr<const Kernel> build(const Node& /*node*/) const override {
    return std::make_shared<DescribingKernel>();
  }
};

TEST(ArgsDescriptor, GivesAKernelTheShapesAndAddressesOfEachRun) {
  Registry registry;
  registry.add_operator({.name = "Describe",
                         .inputs = {variadic("xs")},
                         .outputs = {required("y", DType::int64)},
                         .infer = [](Inference& op) { op.set_output(0, Dims{10}); },
                         .accepts_unknown_rank = true});
  registry.add_engine("describing", [](const Registry&) { return std::make_shared<DescribingEngine>(); });
  GraphBuilder builder(registry);
  builder.output("y", builder.add("Describe", {builder.input({"a", DType::int64}),
                                               builder.input({"b", DType::int64, {{"n", 1}}}), builder.integer(9)}));
  Session session(compile(builder, {.engines = {"describing"}, .registry = registry}));
  for (const int64_t rows : {2, 3}) {
    const Tensors inputs{{"a", Tensor::of<int64_t>({1}, {5})}, {"b", Tensor::of({rows, 1}, Integers(rows, 6))}};
    EXPECT_THAT(read_as<int64_t>(session.run(inputs).at("y")), ElementsAre(1, 1, 5, 2, rows, 1, 6, 0, 9, 7));
  }
}

}  // namespace
}  // namespace treadle
