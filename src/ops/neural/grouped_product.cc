// GroupedMatMul: multiplies each token by the matrices of the experts chosen for it.
#include "ops/definition.h"
#include "ops/neural/operators.h"
#include "ops/neural/optional_input.h"
#include "ops/neural/shape_checks.h"
#include "ops/work_meter.h"

namespace treadle {
namespace {

void infer_grouped_product(Inference& op) {
  const Dims& weights = require_rank(op, 1, 3);
  const Dims& choices = require_rank(op, 2, 2);
  const bool is_transposed = op.attributes().flag("transB");
  const Dim columns = weights[is_transposed ? 1 : 2];
  require_shape(op, 0, {choices[0], weights[is_transposed ? 2 : 1]});
  require_shape(op, 3, {weights[0], columns});
  op.set_output(0, Dims{choices[0], choices[1], columns});
}

void run_grouped_product(Launch& op) {
  const TensorView stack = op.input(1);
  const TensorView y = op.output(0);
  const int64_t depth = op.input(0).dim(1);
  const int64_t columns = y.dim(2);
  const bool is_transposed = op.attributes().flag("transB");
  const std::vector<double> tokens = read_as<double>(op.input(0));
  const std::vector<double> bias = read_or_fill(op.input(3), stack.dim(0) * columns);
  const std::vector<int64_t> choices = read_as<int64_t>(op.input(2));
  std::vector<double> result(y.size());
  WorkMeter meter(op);
  for (int64_t choice = 0; choice < std::ssize(choices); ++choice) {
    const int64_t group = choices[choice];
    if (group < 0 || group >= stack.dim(0))
      fail<KernelError>("group {} is chosen, but there are {}", group, stack.dim(0));
    meter.add(depth * columns);
    std::byte* matrix = stack.as<std::byte>() + group * depth * columns * size_of(stack.dtype);
    const std::vector<double> weights = read_as<double>({stack.dtype, stack.shape.subspan(1), matrix});
    const double* token = tokens.data() + choice / y.dim(1) * depth;
    for (int64_t column = 0; column < columns; ++column) {
      double sum = bias[group * columns + column];
      for (int64_t term = 0; term < depth; ++term) {
        sum += token[term] * weights[is_transposed ? column * depth + term : term * columns + column];
      }
      result[choice * columns + column] = sum;
    }
  }
  write_from(result, y);
}

}  // namespace

void add_grouped_product(Registry& registry) {
  registry.add_operator({
      .name = "GroupedMatMul",
      .inputs = {required("input", dtypes::floats, 'T'), required("weights", dtypes::floats, 'T'),
                 required("group_indices", dtypes::indices), optional("bias", dtypes::floats, 'T')},
      .outputs = {required("output", dtypes::floats, 'T')},
      .attributes = {{"transB", 0}},
      .infer = infer_grouped_product,
      .reference = run_grouped_product,
      .is_heavy = true,
  });
}

}  // namespace treadle
