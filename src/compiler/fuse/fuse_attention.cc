// Finds DotProductAttention: a product, perhaps scaled and masked, its softmax, and a product with the values.
#include <cmath>

#include "compiler/fuse/attention_operand.h"
#include "compiler/fuse/formulas.h"
#include "compiler/fuse/passes.h"

namespace treadle {
namespace {

using namespace formulas;
using namespace pattern;

Pattern attention_formula() {
  const Pattern product = op("MatMul", {"q", "k"});
  const Pattern scaled = either({times(product, number("factor")), op("Div", {product, number("divisor")}), product});
  const Pattern masked = either({sum(scaled, "mask"), op("Where", {"mask", scaled, number("fill")}),
                                 op("Where", {"hidden", number("fill"), scaled}), scaled});
  const Pattern weights = op("Softmax", {masked}).as("weights");
  const Pattern guarded = op("Where", {op("IsNaN", {weights}), number("guard"), "weights"});
  return op("MatMul", {either({weights, guarded}), "v"});
}

Value* mask_of(const Match& match) { return match["mask"] != nullptr ? match["mask"] : match["hidden"]; }

// The operator takes its heads from q, and its keys from k, where the formula would broadcast them.
bool shapes_fit_attention(const Match& match) {
  const Type& q = match["q"]->type;
  const Type& k = match["k"]->type;
  const Type& v = match["v"]->type;
  const int64_t rank = q.rank();
  if ((rank != 3 && rank != 4) || k.rank() != rank || v.rank() != rank) return false;
  if (match.root().output()->type.rank() != rank || surely_differ(k.dim(-1), v.dim(-2))) return false;
  if (rank == 3) return true;
  const auto fits_heads = [&](const Type& type) {
    return type.rank() < 3 || type.dim(-3) == 1 || type.dim(-3) == q.dim(1);
  };
  // Against two or more heads, any other number is an error in the formula too.
  const bool has_many_heads = surely_at_most(2, q.dim(1));
  return fits_heads(k) && fits_heads(v) &&
         (mask_of(match) == nullptr || has_many_heads || fits_heads(mask_of(match)->type));
}

bool is_attention(const Match& match) {
  const int64_t axis = match.node("weights").attributes.integer("axis");
  return is_float32(match) && shapes_fit_attention(match) && (axis == -1 || axis == match["q"]->type.rank() - 1) &&
         number_in(match, "guard") == 0 &&
         std::isnormal(static_cast<float>(number_in(match, "factor", 1) / number_in(match, "divisor", 1)));
}

Value* build_attention(const Match& match, Builder& graph) {
  const bool is_single_head = match["q"]->type.rank() == 3;
  const AttentionOperand q = trace_attention_operand(graph, match["q"], AttentionRole::query);
  const AttentionOperand k = trace_attention_operand(graph, match["k"], AttentionRole::transposed_key);
  const AttentionOperand v = trace_attention_operand(graph, match["v"], AttentionRole::value);
  const double scale = q.factor * k.factor * number_in(match, "factor", 1) / number_in(match, "divisor", 1);
  if (!std::isnormal(static_cast<float>(scale))) return nullptr;

  Attributes attributes{{"scale", scale}, {"merge_heads", is_single_head}};
  write_head_layouts({q.layout, k.layout, v.layout}, attributes);
  if (match["guard"] != nullptr) attributes.set({"zero_rows", "nan"});
  if (match["fill"] != nullptr) attributes.set({"mask_fill", number_in(match, "fill")});
  Value* mask = match["hidden"] != nullptr ? graph.add("Not", {match["hidden"]}) : match["mask"];
  if (is_single_head && mask != nullptr && mask->type.rank() == 3)
    mask = graph.add("Unsqueeze", {mask, graph.integers({1})});
  return graph.add("DotProductAttention", {q.value, k.value, v.value, mask}, attributes);
}

// The kernel writes its heads side by side as easily as apart, and what remains of the Transpose is a view.
Rewrite merge_attention_heads() {
  const Pattern attention =
      op("DotProductAttention", {"q", "k", "v", maybe("mask"), maybe("position"), maybe("count")});
  return {
      .name = "merge_attention_heads",
      .pattern = op("Transpose", {attention.as("attention")}),
      .when =
          [](const Match& match) {
            const Type& type = match["attention"]->type;
            return match.root().attributes.integers("perm") == Integers{0, 2, 1, 3} && type.rank() == 4 &&
                   type.dim(1).is_constant() && type.dim(3).is_constant() && type.dim(1) * type.dim(3) != 0;
          },
      .replace =
          [](const Match& match, Builder& graph) {
            const Node& node = match.node("attention");
            const Type& type = node.output()->type;
            Attributes attributes = node.attributes;
            attributes.set({"merge_heads", true});
            Value* merged = graph.add(node.op(), node.inputs(), attributes);
            return graph.add("Reshape", {merged, graph.integers({0, 0, type.dim(1).value(), type.dim(3).value()})});
          },
  };
}

}  // namespace

bool fuse_attention(Graph& graph) {
  static const std::vector<Rewrite> rewrites{
      {.name = "attention", .pattern = attention_formula(), .when = is_attention, .replace = build_attention},
      merge_attention_heads(),
  };
  return apply_rewrites(graph, rewrites);
}

}  // namespace treadle
