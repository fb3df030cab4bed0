#include "ops/math/einsum_products.h"
#include "ops/neural/formula.h"

#include <algorithm>

namespace treadle {
namespace {

struct Labelled {
  Value* value;
  std::string labels;
};

// The labels that are, or are not, among `others`.
std::string labels_where(std::string labels, const std::string& others, bool is_among) {
  std::erase_if(labels, [&](char label) { return (others.find(label) != std::string::npos) != is_among; });
  return labels;
}

Integers axes_labelled(const std::string& wanted, const std::string& labels) {
  Integers axes;
  for (const char label : wanted) axes.push_back(static_cast<int64_t>(labels.find(label)));
  return axes;
}

Labelled sum_all_but(Builder& builder, const Labelled& operand, const std::string& needed) {
  const Integers axes = axes_labelled(labels_where(operand.labels, needed, false), operand.labels);
  if (axes.empty()) return operand;
  return {builder.add("ReduceSum", {operand.value, builder.integers(axes)}, {{"keepdims", 0}}),
          labels_where(operand.labels, needed, true)};
}

// Labels that the operand lacks become axes of size 1.
Value* arranged(Builder& builder, const Labelled& operand, const std::string& labels) {
  Value* value = operand.value;
  const Integers order = axes_labelled(labels_where(labels, operand.labels, true), operand.labels);
  if (!std::is_sorted(order.begin(), order.end())) value = builder.add("Transpose", {value}, {{"perm", order}});
  const Integers added = axes_labelled(labels_where(labels, operand.labels, false), labels);
  return added.empty() ? value : builder.add("Unsqueeze", {value, builder.integers(added)});
}

Value* sizes_of(Builder& builder, Value* value, size_t first, size_t count) {
  return builder.add("Shape", {value}, {{"start", first}, {"end", first + count}});
}

// Merges the axes after the batch into `row_rank` rows and the remaining columns.
Value* as_matrices(Builder& builder, Value* value, size_t batch_rank, size_t row_rank) {
  const size_t column_rank = value->type.shape.size() - batch_rank - row_rank;
  if (row_rank == 1 && column_rank == 1) return value;
  const auto merged = [&](size_t first, size_t count) {
    return count == 0 ? builder.integers({1}) : builder.add("ReduceProd", {sizes_of(builder, value, first, count)});
  };
  return reshape_to(builder, value,
                    {sizes_of(builder, value, 0, batch_rank), merged(batch_rank, row_rank),
                     merged(batch_rank + row_rank, column_rank)});
}

// A matrix product does not broadcast what it sums over, nor would it notice merged axes that differ.
Labelled stretched_like(Builder& builder, const Labelled& operand, const Labelled& other, const std::string& summed) {
  Values sizes;
  bool may_differ = false;
  for (size_t axis = 0; axis < operand.labels.size(); ++axis) {
    const char label = operand.labels[axis];
    const auto other_axis = static_cast<int64_t>(other.labels.find(label));
    const bool stretches =
        summed.find(label) != std::string::npos && operand.value->type.shape[axis] != other.value->type.dim(other_axis);
    sizes.push_back(stretches ? builder.size_of_axis(other.value, other_axis) : builder.integers({1}));
    may_differ = may_differ || stretches;
  }
  if (!may_differ) return operand;
  return {builder.add("Expand", {operand.value, builder.add("Concat", sizes, {{"axis", 0}})}), operand.labels};
}

// Each label of the two is shared or needed.
Labelled contract(Builder& builder, const Labelled& a, const Labelled& b, const std::string& needed) {
  const std::string shared = labels_where(a.labels, b.labels, true);
  const std::string batch = labels_where(shared, needed, true);
  const std::string summed = labels_where(shared, needed, false);
  const std::string rows = labels_where(a.labels, shared, false);
  const std::string columns = labels_where(b.labels, shared, false);
  const std::string labels = batch + rows + columns;
  if (summed.empty()) return {builder.add("Mul", {arranged(builder, a, labels), arranged(builder, b, labels)}), labels};
  // As matrix products, the dot products of a batch would each have a single element.
  if (!batch.empty() && labels == batch && size_of(a.value->type.dtype) >= sizeof(float))
    return sum_all_but(builder, {builder.add("Mul", {a.value, arranged(builder, b, a.labels)}), a.labels}, needed);
  Value* left = arranged(builder, stretched_like(builder, a, b, summed), batch + rows + summed);
  Value* right = arranged(builder, stretched_like(builder, b, a, summed), batch + summed + columns);
  Value* result = builder.add("MatMul", {as_matrices(builder, left, batch.size(), rows.size()),
                                         as_matrices(builder, right, batch.size(), summed.size())});
  if (rows.size() == 1 && columns.size() == 1) return {result, labels};
  const Values sizes = {sizes_of(builder, result, 0, batch.size()), sizes_of(builder, left, batch.size(), rows.size()),
                        sizes_of(builder, right, batch.size() + summed.size(), columns.size())};
  return {reshape_to(builder, result, sizes), labels};
}

}  // namespace

Value* einsum_by_products(Builder& builder, const Values& inputs, const EinsumEquation& equation) {
  Labelled result{inputs[0], equation.inputs[0]};
  for (size_t index = 1; index < inputs.size(); ++index) {
    std::string needed = equation.output;
    for (size_t later = index + 1; later < inputs.size(); ++later) needed += equation.inputs[later];
    const Labelled left = sum_all_but(builder, result, needed + equation.inputs[index]);
    const Labelled right = sum_all_but(builder, {inputs[index], equation.inputs[index]}, needed + left.labels);
    result = contract(builder, left, right, needed);
  }
  Value* output = arranged(builder, sum_all_but(builder, result, equation.output), equation.output);
  return output == inputs[0] ? builder.add("Identity", {output}) : output;
}

}  // namespace treadle
