// Turns products into their fused forms, which then take in what follows them.
#include <algorithm>

#include "engine/kernel_table.h"
#include "engine/optimizer.h"
#include "engine/product_setup.h"
#include "treadle/extend/pattern.h"

namespace treadle::cuda {
namespace {

using pattern::either;
using pattern::maybe;
using pattern::op;

Value* linear_for_gemm(const Match& match, Builder& graph) {
  const Attributes& attributes = match.root().attributes;
  if (!real_types.contains(match["x"]->type.dtype) || attributes.flag("transA") || attributes.real("alpha") != 1 ||
      (match["addend"] != nullptr && attributes.real("beta") != 1))
    return nullptr;
  Value* product =
      graph.add(linear_operator, {match["x"], match["weights"]}, {{"transposed", attributes.flag("transB")}});
  return match["addend"] != nullptr ? graph.add("Add", {product, match["addend"]}) : product;
}

// A fused product with no activation yet, whose result only the rest of the pattern reads.
Pattern open_product() {
  const auto of = [](const char* name) { return op(name, {"x", "weights", maybe("bias"), maybe("residual")}); };
  return either({of(linear_operator), of(convolution_operator)}).as("product").where([](const Value& value) {
    const Node* node = value.producer();
    return node != nullptr && !has_activation(*node);
  });
}

Value* rebuilt(const Match& match, Builder& graph, Value* bias, Value* residual, bool has_relu) {
  const Node& product = match.node("product");
  Attributes attributes = product.attributes;
  if (has_relu) set_relu(attributes);
  return graph.add(product.op(), {match["x"], match["weights"], bias, residual}, std::move(attributes));
}

Value* fuse_bias(const Match& match, Builder& graph) {
  const Type& output = match["product"]->type;
  const Tensor& shift = match["shift"]->constant();
  const int64_t from_back = match.node("product").op() == linear_operator ? 1 : output.rank() - 1;
  const auto rank = std::ssize(shift.shape());
  if (match["bias"] != nullptr || rank < from_back || shift.shape()[rank - from_back] != shift.size() ||
      output.dim(-from_back) != shift.size()) {
    return nullptr;
  }
  return rebuilt(match, graph, graph.constant(shift.reshaped({shift.size()})), match["residual"], false);
}

Value* fuse_residual(const Match& match, Builder& graph) {
  Value* addend = match["addend"];
  if (match["residual"] != nullptr || addend == match["product"] || !addend->type.same_shape(match["product"]->type))
    return nullptr;
  return rebuilt(match, graph, match["bias"], addend, false);
}

}  // namespace

void form_products(Graph& partition) {
  const Pattern matrix = Pattern("weights").where([](const Value& value) { return value.type.rank() == 2; });
  const auto has_kernel = [](const Match& match) { return find_kernel(match.root()) != nullptr; };
  const Rewrite rewrites[] = {
      {.name = "linear",
       .pattern = op("MatMul", {"x", matrix}),
       .when = has_kernel,
       .replace = [](const Match& match, Builder& graph) { return graph.add(linear_operator, match.root().inputs()); }},
      {.name = "gemm", .pattern = op("Gemm", {"x", matrix, maybe("addend")}), .replace = linear_for_gemm},
      {.name = "convolution",
       .pattern = op("Conv", {"x", "weights", maybe("bias")}),
       .when = has_kernel,
       .replace =
           [](const Match& match, Builder& graph) {
             return graph.add(convolution_operator, match.root().inputs(), match.root().attributes);
           }},
  };
  apply_rewrites(partition, rewrites);
}

// cuBLASLt's GELU is an approximation of the tanh form, so other activations stay with the chains.
void fuse_epilogues(Graph& partition) {
  const Rewrite rewrites[] = {
      {.name = "bias", .pattern = op("Add", {open_product(), pattern::constant("shift")}), .replace = fuse_bias},
      {.name = "residual", .pattern = op("Add", {open_product(), "addend"}), .replace = fuse_residual},
      {.name = "relu",
       .pattern = op("Relu", {open_product()}),
       .replace = [](const Match& match,
                     Builder& graph) { return rebuilt(match, graph, match["bias"], match["residual"], true); }},
  };
  apply_rewrites(partition, rewrites);
}

}  // namespace treadle::cuda
