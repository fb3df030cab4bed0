// A product of one-hot rows with constant weights only picks rows of the weights.
#include <algorithm>
#include <cmath>

#include "engines/cpu/optimizer.h"
#include "treadle/extend/pattern.h"

namespace treadle::cpu {
namespace {

// Exporters write the one-hot rows as a comparison of a column of indices with the row 0, 1, 2...
Pattern one_hot_product() {
  using namespace pattern;
  return op("MatMul", {op("Cast", {op("Equal", {"indices", constant("classes")})}), constant("weights")});
}

bool picks_rows(const Match& match) {
  const Type& indices = match["indices"]->type;
  const TensorView classes = match["classes"]->constant();
  const TensorView weights = match["weights"]->constant();
  if (!dtypes::indices.contains(indices.dtype) || indices.rank() < 1 || indices.dim(-1) != 1) return false;
  if (weights.dtype != DType::float32 || weights.rank() != 2 || classes.rank() < 1 || classes.rank() > indices.rank() ||
      classes.dim(-1) != classes.size() || classes.size() != weights.dim(0) || weights.size() == 0) {
    return false;
  }
  int64_t expected = 0;
  // Zero times an infinite weight is NaN, in every row.
  return std::ranges::all_of(read_as<int64_t>(classes), [&](int64_t value) { return value == expected++; }) &&
         std::ranges::all_of(read_as<float>(weights), [](float weight) { return std::isfinite(weight); });
}

// An index outside the classes gives zeros: clipped to -1 or to their count, it picks a last row added for that.
Value* gather_rows(const Match& match, Builder& graph) {
  const Tensor& weights = match["weights"]->constant();
  const int64_t classes = weights.shape()[0];
  const Tensor table(DType::float32, {classes + 1, weights.shape()[1]});
  // The product adds zeros to the weight that it picks, which turns -0 into 0.
  std::ranges::transform(read_as<float>(weights), table.values<float>().begin(),
                         [](float weight) { return weight + 0.0F; });
  const DType dtype = match["indices"]->type.dtype;
  Value* indices = graph.add("Squeeze", {match["indices"], graph.integers({-1})});
  indices = graph.add("Clip", {indices, graph.scalar(-1, dtype), graph.scalar(static_cast<double>(classes), dtype)});
  return graph.add("Gather", {graph.constant(table), indices});
}

}  // namespace

void gather_one_hot_products(Graph& partition) {
  const Rewrite rewrites[] = {
      {.name = "gather_one_hot_products", .pattern = one_hot_product(), .when = picks_rows, .replace = gather_rows}};
  apply_rewrites(partition, rewrites);
}

}  // namespace treadle::cpu
