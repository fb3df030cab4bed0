#include "conformance_cases.h"

#include <limits>
#include <utility>

namespace treadle::testing {
namespace {

using Cases = std::vector<ConformanceCase>;
using Dimensions = std::vector<Dimension>;

CaseInput reals(Dimensions shape, double low = -1, double high = 1) {
  return {std::move(shape), DType::undefined, low, high};
}
CaseInput weights(Dimensions shape, double low = -0.5, double high = 0.5) {
  return {std::move(shape), DType::undefined, low, high, true};
}
CaseInput integers(Dimensions shape, double low, double high) { return {std::move(shape), DType::int64, low, high}; }
CaseInput flags(Dimensions shape) { return {std::move(shape), DType::boolean}; }

// One node, whose last inputs are the constant integer `lists`.
void add_node_case(Cases& cases, const std::string& name, std::vector<CaseInput> inputs,
                   const Attributes& attributes = {}, const std::vector<Integers>& lists = {}, size_t outputs = 1) {
  cases.push_back({name, std::move(inputs), [=](Builder& builder, Values values) {
                     for (const Integers& list : lists) values.push_back(builder.integers(list));
                     return builder.add_node(name.substr(0, name.find(' ')), values, attributes, outputs).outputs();
                   }});
}

void add_elementwise_cases(Cases& cases) {
  for (const char* op : {"Abs", "Neg", "Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf",
                         "Gelu", "Exp", "Sin", "Cos", "Floor", "Ceil", "Round", "Sign", "Softplus", "Elu"}) {
    add_node_case(cases, op, {reals({"m", "n"}, -4, 4)});
  }
  for (const char* op : {"Log", "Sqrt", "Reciprocal"}) add_node_case(cases, op, {reals({"m", "n"}, 0.1, 9)});
  for (const std::string op : {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Less", "GreaterOrEqual"}) {
    add_node_case(cases, op, {reals({"m", "n"}, 0.5, 2), reals({"m", "n"}, 0.5, 2)});
    add_node_case(cases, op + " with broadcasting", {reals({"m", 1, 3}, 0.5, 2), reals({"n", 1}, 0.5, 2)});
  }
  for (const std::string op : {"Add", "Mul", "Div", "Equal"})
    add_node_case(cases, op + " of integers", {integers({"m", "n"}, -9, 9), integers({"n"}, 1, 4)});
  for (const char* op : {"And", "Or"}) add_node_case(cases, op, {flags({"m", "n"}), flags({"n"})});
  add_node_case(cases, "Not", {flags({"m", "n"})});
  add_node_case(cases, "Where", {flags({"m", 1}), reals({"m", "n"}), reals({"n"})});
  add_node_case(cases, "Clip", {reals({"m", "n"}), weights({}, -0.5, -0.1), weights({}, 0.1, 0.5)});
  add_node_case(cases, "Cast to integers", {reals({"m", "n"}, -99, 99)}, {{"to", DType::int32}});
  add_node_case(cases, "Cast to floats", {integers({"m", "n"}, -99, 99)}, {{"to", DType::float32}});
}

void add_row_cases(Cases& cases) {
  for (const std::string op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"}) {
    add_node_case(cases, op + " of rows", {reals({"m", 3, "n"})}, {}, {{-1}});
    add_node_case(cases, op + " of outer axes", {reals({2, "n", "m", 5})}, {{"keepdims", 0}}, {{0, 1}});
  }
  add_node_case(cases, "ArgMax", {reals({"m", "n"})}, {{"axis", 1}});
  add_node_case(cases, "Softmax", {reals({"m", "n"}, -9, 9)});
  add_node_case(cases, "Softmax of a middle axis", {reals({"m", "n", 3}, -9, 9)}, {{"axis", 1}});
  add_node_case(cases, "LogSoftmax", {reals({"m", "n"}, -9, 9)});
  add_node_case(cases, "LayerNormalization", {reals({"m", "n", 37}), weights({37}), weights({37})});
  add_node_case(cases, "RMSNormalization", {reals({"m", "n", 37}), weights({37})});
  add_node_case(cases, "BatchNormalization",
                {reals({"m", 5, "n", 3}), weights({5}), weights({5}), weights({5}), weights({5}, 0.5, 2)});
  add_node_case(cases, "Attention", {reals({"m", 2, "n", 16}), reals({"m", 2, "n", 16}), reals({"m", 2, "n", 16})});
  add_node_case(cases, "Attention causal and grouped",
                {reals({"m", 4, "n", 8}), reals({"m", 2, "n", 8}), reals({"m", 2, "n", 8})}, {{"is_causal", 1}});
  add_node_case(cases, "LSTM", {reals({"n", "m", 5}), weights({1, 28, 5}), weights({1, 28, 7})}, {{"hidden_size", 7}},
                {}, 3);
}

void add_product_cases(Cases& cases) {
  const Integers same{1, 1, 1, 1};
  const CaseInput image = reals({"m", 6, "n", 11});
  add_node_case(cases, "MatMul by weights", {reals({"m", "n", 19}), weights({19, 37})});
  add_node_case(cases, "MatMul of inputs", {reals({2, 1, "n", "m"}), reals({3, "m", 7})});
  add_node_case(cases, "MatMul by a vector", {reals({"m", "n"}), reals({"n"})});
  add_node_case(cases, "Gemm", {reals({"m", 19}), weights({23, 19}), weights({23})}, {{"transB", 1}, {"alpha", 0.5}});
  add_node_case(cases, "Conv 3 by 3", {image, weights({17, 6, 3, 3}), weights({17})}, {{"pads", same}});
  add_node_case(cases, "Conv 1 by 1", {image, weights({19, 6, 1, 1})});
  add_node_case(cases, "Conv strided and grouped", {image, weights({4, 3, 3, 3})},
                {{"pads", same}, {"strides", Integers{2, 2}}, {"group", 2}});
  add_node_case(cases, "Conv depthwise", {image, weights({6, 1, 3, 3}), weights({6})}, {{"pads", same}, {"group", 6}});
  add_node_case(cases, "Conv along one axis", {reals({"m", 5, "n"}), weights({7, 5, 3})},
                {{"pads", Integers{2, 2}}, {"dilations", Integers{2}}});
  add_node_case(cases, "ConvTranspose", {image, weights({6, 5, 2, 2})}, {{"strides", Integers{2, 2}}});
  for (const char* op : {"MaxPool", "AveragePool"}) {
    add_node_case(cases, op, {image}, {{"kernel_shape", Integers{3, 3}}, {"pads", same}, {"strides", Integers{2, 2}}});
  }
  add_node_case(cases, "GlobalAveragePool", {image});
}

void add_movement_cases(Cases& cases) {
  const CaseInput block = reals({"m", 4, "n"});
  add_node_case(cases, "Transpose", {block}, {{"perm", Integers{2, 0, 1}}});
  add_node_case(cases, "Concat", {block, reals({"m", 1, "n"})}, {{"axis", 1}});
  add_node_case(cases, "Split", {block}, {{"axis", 1}}, {{1, 3}}, 2);
  add_node_case(cases, "Slice", {block}, {}, {{1, -1}, {9, std::numeric_limits<int64_t>::min()}, {1, 2}, {1, -2}});
  add_node_case(cases, "Gather", {weights({13, 5}), integers({"m", "n"}, -13, 12)});
  add_node_case(cases, "Gather along a middle axis", {block, integers({3}, 0, 3)}, {{"axis", 1}});
  add_node_case(cases, "Expand", {reals({"m", 1, "n"})}, {}, {{2, 1, 3, 1}});
  add_node_case(cases, "Tile", {block}, {}, {{2, 1, 3}});
  add_node_case(cases, "Pad", {block}, {}, {{0, 1, 2, 0, 0, 1}});
  add_node_case(cases, "NonZero", {flags({"m", "n"})});
}

void add_composite_cases(Cases& cases) {
  cases.push_back(
      {"a linear layer with bias, GELU and residual",
       {reals({"m", "n", 24}), weights({24, 24}), weights({24})},
       [](Builder& b, const Values& in) {
         return Values{b.add("Add", {b.add("Gelu", {b.add("Add", {b.add("MatMul", {in[0], in[1]}), in[2]})}), in[0]})};
       }});
  cases.push_back({"a residual block",
                   {reals({"m", 16, "n", 9}), weights({16, 16, 3, 3}, -0.2, 0.2), weights({16, 16, 1, 1})},
                   [](Builder& b, const Values& in) {
                     Value* inner = b.add("Relu", {b.add("Conv", {in[0], in[1]}, {{"pads", Integers{1, 1, 1, 1}}})});
                     return Values{b.add("Relu", {b.add("Add", {b.add("Conv", {inner, in[2]}), in[0]})})};
                   }});
  cases.push_back(
      {"a chain whose middle is an output", {reals({"m", "n"}), reals({"n"})}, [](Builder& b, const Values& in) {
         Value* middle = b.add("Tanh", {b.add("Mul", {in[0], in[1]})});
         return Values{b.add("Sub", {b.add("Exp", {middle}), in[0]}), middle};
       }});
  cases.push_back({"branches", {reals({"m", "n"}), flags({})}, [](Builder& b, const Values& in) {
                     Value* outer = b.add("Exp", {in[0]});
                     return b.add_if(
                         in[1],
                         [&](Builder& branch, const Values&) { return Values{branch.add("Transpose", {outer})}; },
                         [&](Builder&, const Values&) { return Values{outer}; });
                   }});
  cases.push_back({"a loop that carries and stacks",
                   {reals({"m", 8}), weights({8, 8}), integers({}, 0, 4)},
                   [](Builder& b, const Values& in) {
                     return b.add_loop(in[2], nullptr, {in[0]}, [&](Builder& body, const Values& parameters) {
                       Value* next = body.add("Tanh", {body.add("MatMul", {parameters[2], in[1]})});
                       return Values{parameters[1], next, body.add("Neg", {next})};
                     });
                   }});
}

}  // namespace

std::vector<ConformanceCase> conformance_cases() {
  Cases cases;
  add_elementwise_cases(cases);
  add_row_cases(cases);
  add_product_cases(cases);
  add_movement_cases(cases);
  add_composite_cases(cases);
  return cases;
}

}  // namespace treadle::testing
