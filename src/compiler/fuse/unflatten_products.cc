// A Gemm between a Reshape that joins the leading axes and one that parts them again is a MatMul on those axes. What
// follows it can then join it.
#include <algorithm>

#include "compiler/fuse/formulas.h"
#include "compiler/fuse/passes.h"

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

}  // namespace

bool unflatten_products(Graph& graph) {
  const auto formula = [] {
    const Pattern rows = op("Reshape", {"x", "flat_shape"}).shared().as("rows");
    return op("Reshape", {op("Gemm", {rows, constant("weights"), maybe("bias")}).as("product"), "shape"});
  };
  static const std::vector<Rewrite> rewrites{
      {.name = "unflatten_product", .pattern = formula(), .when = only_flattens_rows, .replace = multiply_unflattened}};
  return apply_rewrites(graph, rewrites);
}

}  // namespace treadle
