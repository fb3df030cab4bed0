// Finds DotProductAttention: a product, perhaps scaled and masked, its softmax, and a product with the values.
#include <algorithm>
#include <cmath>

#include "compiler/fuse/attention_operand.h"
#include "compiler/fuse/formulas.h"
#include "compiler/fuse/passes.h"
#include "compiler/stages.h"
#include "ops/neural/formula.h"

namespace treadle {
namespace {

using namespace formulas;
using namespace pattern;

Pattern scaled_product(const Pattern& transposed_keys) {
  const Pattern product = op("MatMul", {"q", transposed_keys});
  return either({times(product, number("factor")), op("Div", {product, number("divisor")}), product});
}

bool is_float32_value(const Value& value) { return value.type.dtype == DType::float32; }

Pattern blended_values(const Pattern& scores) {
  const Pattern weights = op("Softmax", {scores}).as("weights");
  const Pattern guarded = op("Where", {op("IsNaN", {weights}), number("guard"), "weights"});
  // Models in float16 take the softmax in float32.
  const Pattern wide = op("Softmax", {op("Cast", {scores}).where(is_float32_value)}).as("weights");
  return op("MatMul", {either({weights, guarded, op("Cast", {wide})}), "v"});
}

Pattern attention_formula() {
  const Pattern scaled = scaled_product("k");
  // A fill this low can be merged into the added mask, since `mask_selects` still tells the two apart.
  const Pattern floor =
      number("floor").where([](const Value& value) { return scalar_of(&value) < selecting_mask_limit; });
  const Pattern twice_masked = sum(either({sum(scaled, "bias"), op("Where", {"bias", scaled, floor})}), "mask");
  const Pattern biased = sum(scaled, "bias");
  return blended_values(either({op("Where", {"shown", biased, floor}), op("Where", {"hidden", floor, biased}),
                                sum(scaled, "mask"), op("Where", {"mask", scaled, number("fill")}),
                                op("Where", {"hidden", number("fill"), scaled}), twice_masked, scaled}));
}

// After any other operator, such as Floor, a change in rounding could become a large one.
bool scales_or_masks(const Node& node) {
  const std::string& op = node.op();
  return (op == "Add" || op == "Mul" || op == "Div" || op == "Where" || op == "Cast") &&
         dtypes::floats.contains(node.output()->type.dtype);
}

// Whatever becomes the weights of an attention.
bool leads_to_softmax(const Value& scores) {
  const Node* user = scores.only_user();
  for (int steps = 0; user != nullptr && steps < 3 && user->op() != "Softmax"; ++steps)
    user = scales_or_masks(*user) ? user->output()->only_user() : nullptr;
  return user != nullptr && user->op() == "Softmax";
}

// Windowed attention adds its mask while the batch is parted into images and windows. The mask can be parted instead.
Rewrite mask_of_windows() {
  const Pattern parted = op("Reshape", {"scores", "parted_shape"}).as("parted");
  return {
      .name = "mask_of_windows",
      .pattern = op("Reshape", {sum(parted, "mask").as("masked"), "shape"}).where(leads_to_softmax),
      .when =
          [](const Match& match) {
            const Type& scores = match["scores"]->type;
            const Type& parts = match["parted"]->type;
            const Type& mask = match["mask"]->type;
            return scores.rank() == 4 && parts.rank() == 5 && mask.rank() == 5 &&
                   std::equal(scores.shape.begin() + 1, scores.shape.end(), parts.shape.begin() + 2) &&
                   parts.same_shape(match["masked"]->type) && scores.same_shape(match.root().output()->type) &&
                   mask.is_static() && mask.size() != 0;
          },
      .replace =
          [](const Match& match, Builder& graph) {
            Value* windows = graph.add("Shape", {match["parted"]}, {{"end", 2}});
            Value* shape = graph.add("Concat", {windows, graph.integers({1, 1, 1})}, {{"axis", 0}});
            Integers joined{-1};
            for (const Dim dim : std::span(match["mask"]->type.shape).subspan(2)) joined.push_back(dim.value());
            Value* mask = graph.add("Reshape", {graph.add("Expand", {match["mask"], shape}), graph.integers(joined)});
            return graph.add("Add", {match["scores"], mask});
          },
  };
}

// Scores of relative positions are added before the scale. That then goes to both terms.
Rewrite scale_of_two_scores() {
  const Pattern both = sum(op("MatMul", {"q", "k"}).as("product"), "bias");
  return {
      .name = "scale_of_two_scores",
      .pattern = either({op("Div", {both, number("scale")}), times(both, number("scale"))}).where(leads_to_softmax),
      .when = [](const Match& match) { return is_float32(match) && std::isnormal(number_in(match, "scale")); },
      .replace =
          [](const Match& match, Builder& graph) {
            const auto scaled = [&](const char* name) {
              return graph.add(match.root().op(), {match[name], match["scale"]});
            };
            return graph.add("Add", {scaled("product"), scaled("bias")});
          },
  };
}

bool joins_heads(const Type& apart, const Type& joined) {
  return apart.rank() == 4 && joined.rank() == 3 && joined.dim(0) == apart.dim(0) * apart.dim(1) &&
         joined.dim(1) == apart.dim(2) && joined.dim(2) == apart.dim(3);
}

bool has_joined_heads(const Value* value, const Type& apart) {
  return value == nullptr || (value->type.rank() == 3 && value->type.dim(0) == apart.dim(0) * apart.dim(1));
}

// Parts the first axis of a value into the batch and the heads of `like`.
Value* with_heads_apart(Builder& graph, Value* value, Value* like) {
  if (Value* original = before_joining(value, like->type.dim(0), like->type.dim(1))) return original;
  const Values sizes{graph.add("Shape", {like}, {{"end", 2}}), graph.add("Shape", {value}, {{"start", 1}})};
  return reshape_to(graph, value, sizes);
}

// Some models take the softmax with batch and heads apart, and both products with them joined. These two part the
// operands instead.
Rewrite values_of_joined_heads() {
  const Pattern weights = op("Reshape", {op("Softmax", {"scores"}).as("weights"), "shape"}).as("joined");
  return {
      .name = "values_of_joined_heads",
      .pattern = op("MatMul", {weights, "v"}),
      .when =
          [](const Match& match) {
            return joins_heads(match["weights"]->type, match["joined"]->type) &&
                   has_joined_heads(match["v"], match["weights"]->type);
          },
      .replace =
          [](const Match& match, Builder& graph) {
            Value* apart =
                graph.add("MatMul", {match["weights"], with_heads_apart(graph, match["v"], match["weights"])});
            const Values sizes{graph.add("Shape", {match["v"]}, {{"end", 1}}),
                               graph.add("Shape", {apart}, {{"start", 2}})};
            return reshape_to(graph, apart, sizes);
          },
  };
}

Rewrite scores_of_joined_heads() {
  const Pattern product = op("MatMul", {"q", "k"}).as("product");
  return {
      .name = "scores_of_joined_heads",
      .pattern = op("Reshape", {either({sum(product, "bias"), product}).as("joined"), "shape"}).where(leads_to_softmax),
      .when =
          [](const Match& match) {
            const Type& apart = match.root().output()->type;
            return joins_heads(apart, match["joined"]->type) &&
                   match["product"]->type.same_shape(match["joined"]->type) && has_joined_heads(match["k"], apart) &&
                   has_joined_heads(match["bias"], apart) &&
                   before_joining(match["q"], apart.dim(0), apart.dim(1)) != nullptr;
          },
      .replace =
          [](const Match& match, Builder& graph) {
            const Type& apart = match.root().output()->type;
            Value* q = before_joining(match["q"], apart.dim(0), apart.dim(1));
            Value* scores = graph.add("MatMul", {q, with_heads_apart(graph, match["k"], q)});
            return match["bias"] != nullptr ? graph.add("Add", {scores, with_heads_apart(graph, match["bias"], q)})
                                            : scores;
          },
  };
}

// Here batch and heads are joined into one axis for the products, and apart for the mask.
Pattern joined_attention_formula() {
  const Pattern scaled = scaled_product(op("Transpose", {"k"}).as("transposed")).as("scores");
  const Pattern masked =
      op("Reshape", {sum(op("Reshape", {scaled, "apart_shape"}).as("apart"), "mask"), "joined_shape"});
  return op("Reshape", {blended_values(either({masked, scaled})), "output_shape"});
}

Value* mask_of(const Match& match) {
  return match["mask"] != nullptr ? match["mask"] : match["shown"] != nullptr ? match["shown"] : match["hidden"];
}

// The operator takes its heads from q, and its keys from k, where the formula would broadcast them.
bool shapes_fit_attention(const Match& match) {
  const Type& q = match["q"]->type;
  const Type& k = match["k"]->type;
  const Type& v = match["v"]->type;
  const int64_t rank = q.rank();
  if ((rank != 3 && rank != 4) || k.rank() != rank || v.rank() != rank) return false;
  if (match.root().output()->type.rank() != rank || surely_differ(k.dim(-1), v.dim(-2))) return false;
  // A mask may stretch the scores of a single key.
  if (k.dim(-1) == 1 && match["weights"]->type.dim(-1) != 1) return false;
  if (rank == 3) return true;
  const auto fits_heads = [&](const Type& type) {
    return type.rank() < 3 || type.dim(-3) == 1 || type.dim(-3) == q.dim(1);
  };
  // Against two or more heads, any other number is an error in the formula too.
  const bool has_many_heads = surely_at_most(2, q.dim(1));
  const auto fits_scores = [&](const Value* mask) {
    return mask == nullptr || has_many_heads || fits_heads(mask->type);
  };
  return fits_heads(k) && fits_heads(v) && fits_scores(mask_of(match)) && fits_scores(match["bias"]);
}

bool has_usual_softmax(const Match& match) {
  const int64_t axis = match.node("weights").attributes.integer("axis");
  return match.require(is_float32_or_16_bit(match), "it is in float64") &&
         match.require(axis == -1 || axis == match["q"]->type.rank() - 1, "its Softmax is not along the keys") &&
         match.require(number_in(match, "guard") == 0, "it replaces NaN weights by a number other than 0") &&
         match.require(match["q"]->type.dtype == match["v"]->type.dtype, "its queries and values differ in type");
}

Value* build_attention(const Match& match, Builder& graph, const Values& operands, AttentionRole key_role) {
  const bool is_single_head = operands[0]->type.rank() == 3;
  const AttentionOperand q = trace_attention_operand(graph, operands[0], AttentionRole::query);
  const AttentionOperand k = trace_attention_operand(graph, operands[1], key_role);
  const AttentionOperand v = trace_attention_operand(graph, operands[2], AttentionRole::value);
  const double scale = q.factor * k.factor * number_in(match, "factor", 1) / number_in(match, "divisor", 1);
  if (!std::isnormal(static_cast<float>(scale))) return match.decline("its scale is zero or not finite");

  Attributes attributes{{"scale", scale}, {"merge_heads", is_single_head}};
  write_head_layouts({q.layout, k.layout, v.layout}, attributes);
  if (match["guard"] != nullptr) attributes.set({"zero_rows", "nan"});
  if (match["fill"] != nullptr) attributes.set({"mask_fill", number_in(match, "fill")});
  Value* mask = match["hidden"] != nullptr ? graph.add("Not", {match["hidden"]}) : mask_of(match);
  if (Value* bias = match["bias"]; bias != nullptr && match["mask"] == nullptr) {
    attributes.set({"mask_selects", true});
    mask = graph.add("Where", {mask, bias, graph.scalar_like(number_in(match, "floor"), bias)});
  } else if (bias != nullptr) {
    if (match["floor"] != nullptr) {
      attributes.set({"mask_selects", true});
      bias = graph.add("Where", {bias, graph.scalar_like(0, mask), graph.scalar_like(number_in(match, "floor"), mask)});
    }
    mask = graph.add("Add", {bias, mask});
  }
  if (is_single_head && mask != nullptr && mask->type.rank() == 3)
    mask = graph.add("Unsqueeze", {mask, graph.integers({1})});
  return graph.add("DotProductAttention", {q.value, k.value, v.value, mask}, attributes);
}

Rewrite plain_attention() {
  return {
      .name = "attention",
      .pattern = attention_formula(),
      .when =
          [](const Match& match) {
            return has_usual_softmax(match) &&
                   match.require(
                       shapes_fit_attention(match),
                       "its operands are not known to be [batch, heads, length, size] with the heads of the queries");
          },
      .replace =
          [](const Match& match, Builder& graph) {
            return build_attention(match, graph, {match["q"], match["k"], match["v"]}, AttentionRole::transposed_key);
          },
  };
}

// Whether each Reshape of the scores and of the output only parts or joins batch and heads.
bool only_joins_heads(const Match& match) {
  const Type& output = match.root().output()->type;
  const Type& scores = match["scores"]->type;
  if (output.rank() != 4 || scores.rank() != 3 || match["v"]->type.rank() != 3) return false;
  if (output.dim(2) != scores.dim(1) || output.dim(3) != match["v"]->type.dim(2)) return false;
  if (match["mask"] != nullptr && match["mask"]->type.rank() > 4) return false;
  if (match.node("transposed").attributes.integers("perm") != Integers{0, 2, 1}) return false;
  return match["weights"]->type.same_shape(scores) &&
         (match["apart"] == nullptr ||
          match["apart"]->type.shape == Dims{output.dim(0), output.dim(1), scores.dim(1), scores.dim(2)});
}

Rewrite joined_attention() {
  return {
      .name = "joined_attention",
      .pattern = joined_attention_formula(),
      .when = [](const Match& match) { return has_usual_softmax(match) && only_joins_heads(match); },
      .replace = [](const Match& match, Builder& graph) -> Value* {
        const Type& output = match.root().output()->type;
        Values operands;
        for (const char* name : {"q", "k", "v"}) {
          operands.push_back(before_joining(match[name], output.dim(0), output.dim(1)));
          if (operands.back() == nullptr) return nullptr;
        }
        return build_attention(match, graph, operands, AttentionRole::key);
      },
  };
}

}  // namespace

bool fuse_attention(Graph& graph) {
  // The joined form contains the plain one, which would be met first.
  static const std::vector<Rewrite> joined{joined_attention()};
  static const std::vector<Rewrite> plain{plain_attention()};
  static const std::vector<Rewrite> respellings{mask_of_windows(), scale_of_two_scores(), scores_of_joined_heads(),
                                                values_of_joined_heads()};
  bool changed = apply_rewrites(graph, respellings);
  // Shapes were read from nodes that the match must have to itself.
  if (changed) simplify(graph);
  changed = apply_rewrites(graph, joined) || changed;
  return apply_rewrites(graph, plain) || changed;
}

}  // namespace treadle
