// A Gemm between a Reshape that joins the leading axes and one that parts them again is a MatMul on those axes. What
// follows it can then join it. Likewise a MatMul with a constant that is tiled for each item of a joined batch only
// broadcasts that constant, once the batch is parted.
#include <algorithm>

#include "compiler/fuse/formulas.h"
#include "compiler/fuse/passes.h"
#include "ops/neural/formula.h"

namespace treadle {
namespace {

using namespace pattern;

bool only_flattens_rows(const Match& match) {
  const Attributes& attributes = match.node("product").attributes;
  const Type& x = match["x"]->type;
  const Type& y = match.root().output()->type;
  return formulas::is_float32(match) && !attributes.flag("transA") && attributes.real("alpha") == 1 &&
         (match["bias"] == nullptr || (attributes.real("beta") == 1 && match["bias"]->type.rank() == 1)) &&
         x.rank() > 2 && x.rank() == y.rank() && std::equal(x.shape.begin(), x.shape.end() - 1, y.shape.begin()) &&
         x.dim(-1) == match["rows"]->type.dim(1) && y.dim(-1) == match["product"]->type.dim(1);
}

Value* multiply_unflattened(const Match& match, Builder& graph) {
  Value* weights = match["weights"];
  if (match.node("product").attributes.flag("transB")) weights = graph.add("Transpose", {weights});
  Value* product = graph.add("MatMul", {match["x"], weights});
  return match["bias"] != nullptr ? graph.add("Add", {product, match["bias"]}) : product;
}

bool only_tiles_batch(const Match& match) {
  const Type& x = match["x"]->type;
  const Type& table = match["table"]->type;
  const Type& tiled = match["tiled"]->type;
  return x.rank() == 3 && table.rank() == 3 && tiled.rank() == 3 && x.dim(0) == tiled.dim(0) &&
         tiled.dim(1) == table.dim(1) && tiled.dim(2) == table.dim(2) && table.size() != 0 &&
         (match["turned"] == nullptr || match.node("turned").attributes.integers("perm") == Integers{0, 2, 1});
}

Value* multiply_untiled(const Match& match, Builder& graph) {
  Value* table = match["table"];
  Value* joined = graph.add("Shape", {match["x"]}, {{"end", 1}});
  Value* heads = graph.integers({table->type.dim(0).value()});
  Value* x = reshape_to(graph, match["x"],
                        {graph.add("Div", {joined, heads}), heads, graph.add("Shape", {match["x"]}, {{"start", 1}})});
  if (match["turned"] != nullptr) table = graph.add("Transpose", {table}, {{"perm", Integers{0, 2, 1}}});
  Value* product = graph.add("MatMul", {x, table});
  return reshape_to(graph, product, {joined, graph.add("Shape", {product}, {{"start", 2}})});
}

}  // namespace

bool unflatten_products(Graph& graph) {
  const auto formula = [] {
    const Pattern rows = op("Reshape", {"x", "flat_shape"}).shared().as("rows");
    return op("Reshape", {op("Gemm", {rows, constant("weights"), maybe("bias")}).as("product"), "shape"});
  };
  const auto tiled_product = [] {
    const Pattern tiled = op("Tile", {constant("table"), "repeats"}).shared().as("tiled");
    return op("MatMul", {"x", either({op("Transpose", {tiled}).shared().as("turned"), tiled})});
  };
  static const std::vector<Rewrite> rewrites{
      {.name = "untile_product", .pattern = tiled_product(), .when = only_tiles_batch, .replace = multiply_untiled},
      {.name = "unflatten_product", .pattern = formula(), .when = only_flattens_rows, .replace = multiply_unflattened}};
  return apply_rewrites(graph, rewrites);
}

}  // namespace treadle
