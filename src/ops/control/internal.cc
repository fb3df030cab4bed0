// The operators that the compiler itself puts into a graph, and the wrapper that it takes out.
#include <algorithm>
#include <array>
#include <charconv>

#include "base/strided_copy.h"
#include "ops/control/control.h"

namespace treadle {
namespace {

int64_t formula_number(std::string_view token) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), number);
  if (error != std::errc() || end != token.data() + token.size())
    fail<ModelError>("{} is no part of a formula", quote(token));
  return number;
}

// The tokens are in postfix order: a number, "INPUT:AXIS", or an operation on the two values before it. Each value that
// is left is one element.
Dims evaluate_formula(const Texts& tokens, const std::function<Dim(int64_t input, int64_t axis)>& size_of_input) {
  using Operation = Dim (*)(Dim, Dim);
  constexpr std::array<std::pair<std::string_view, Operation>, 6> operations{
      {{"add", &operator+ },
        {"multiply", &operator* }, {"floor_div", floor_div}, {"min", min}, {"max", max}, {"broadcast", broadcast}}};
  Dims stack;
  for (const std::string_view token : tokens) {
    const auto* operation =
        std::find_if(operations.begin(), operations.end(), [&](const auto& entry) { return entry.first == token; });
    if (operation != operations.end() && stack.size() >= 2) {
      const Dim right = stack.back();
      stack.pop_back();
      stack.back() = operation->second(stack.back(), right);
    } else if (const size_t colon = token.find(':'); colon != std::string_view::npos) {
      stack.push_back(size_of_input(formula_number(token.substr(0, colon)), formula_number(token.substr(colon + 1))));
    } else {
      stack.push_back(formula_number(token));
    }
  }
  return stack;
}

void infer_shape_values(Inference& op) {
  const Dims elements = evaluate_formula(op.attributes().texts("formula"), [&](int64_t index, int64_t axis) {
    return op.input(index).shape[op.axis(axis, op.input(index).rank())];
  });
  const Integers& shape = op.attributes().integers("shape");
  op.require(element_count(shape) == elements.size(), "its formula does not fill the shape {}", shape);
  op.set_output(0, Dims(shape.begin(), shape.end()));
  op.set_elements(0, elements);
}

void compute_shape_values(Launch& op) {
  Integers values;
  const auto size_of_input = [&](int64_t index, int64_t axis) { return Dim(op.input(index).dim(axis)); };
  for (const Dim dim : evaluate_formula(op.attributes().texts("formula"), size_of_input)) values.push_back(dim.value());
  write_from(values, op.output(0));
}

}  // namespace

void add_internal_operators(Registry& registry) {
  // A small tensor computed from its inputs' shapes: what is left of a chain of shape arithmetic.
  registry.add_operator({
      .name = "ShapeValues",
      .inputs = {variadic("sources", dtypes::anything)},
      .outputs = {required("values", dtypes::indices | DType::boolean)},
      .attributes = {required_attribute("formula", AttributeKind::texts),
                     required_attribute("shape", AttributeKind::integers),
                     required_attribute("dtypes", AttributeKind::integers)},
      .output_dtype = listed_dtype,
      .infer = infer_shape_values,
      .reference = compute_shape_values,
  });
  // The same tensor in the storage format of the output.
  registry.add_operator({
      .name = "Reformat",
      .inputs = {required("x", dtypes::tensors, 'T')},
      .outputs = {required("y", dtypes::tensors, 'T')},
      .infer = same_shape_as_input,
      .reference = [](Launch& op) { copy_bytes(op.output(0).data, op.input(0).data, op.input(0).bytes()); },
  });
  // Holds on to a value that the user's model calls "name", for an observer to read. It needs no kernel.
  registry.add_operator({
      .name = "Keep",
      .inputs = {required("value", dtypes::anything)},
      .attributes = {required_attribute("name", AttributeKind::text)},
      .infer = [](Inference&) {},
      .accepts_unknown_rank = true,
      .has_effects = true,
  });
  // All that is kept of a subgraph that can only fail.
  registry.add_operator({
      .name = "Fail",
      .outputs = {variadic("results", dtypes::anything)},
      .attributes = {required_attribute("reason", AttributeKind::text),
                     required_attribute("dtypes", AttributeKind::integers)},
      .output_dtype = listed_dtype,
      .infer = [](Inference& op) { op.fail("{}", op.attributes().text("reason")); },
  });
  // Stands for the operator that its attribute "original_type" names.
  registry.add_operator({
      .name = "FrameworkOp",
      .inputs = {variadic("inputs", dtypes::anything)},
      .outputs = {variadic("outputs", dtypes::anything)},
      .infer = [](Inference& op) { op.fail("a wrapper is unwrapped once, so it cannot stand for another wrapper"); },
      .accepts_unknown_rank = true,
      .has_open_attributes = true,
  });
}

}  // namespace treadle
