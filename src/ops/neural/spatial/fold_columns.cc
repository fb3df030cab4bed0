// Col2Im: adds sliding blocks back into an image.
#include "ops/definition.h"
#include "ops/neural/operators.h"
#include "ops/neural/shape_checks.h"
#include "ops/neural/window_runs.h"

namespace treadle {
namespace {

void infer_fold_columns(Inference& op) {
  const Dims& input = require_rank(op, 0, 3);
  const Dim rank = require_rank(op, 1, 1)[0];
  if (!rank.is_constant()) return;
  op.require(rank.value() <= max_rank - 2, "image_shape lists too many axes: {}", rank);
  const Dims image = listed_dims(op, 1, rank.value());
  const Dims block = listed_dims(op, 2, rank.value());
  const Dim taps = product(block);
  Dims shape{input[0], op.elements(2) ? floor_div(input[1], taps) : op.unknown_dim(input[1])};
  shape.append(image);
  if (op.elements(1) && op.elements(2)) {
    const Dim places = product(WindowSettings(op.attributes()).infer(op, image, block));
    require_shape(op, 0, {input[0], shape[1] * taps, places});
  }
  op.set_output(0, shape);
}

template <class T>
void fold_columns(Launch& op) {
  const TensorView x = op.input(0);
  const TensorView y = op.output(0);
  const std::vector<int64_t> block = read_as<int64_t>(op.input(2));
  WorkMeter meter(op);
  const auto runs = runs_of(meter, WindowSettings(op.attributes()).place(y.shape.subspan(2), block));
  const std::vector<T> columns = read_as<T>(x);
  std::vector<T> image(y.size());
  for (int64_t plane = 0; plane < y.size(0, 2); ++plane) {
    fold_runs(runs, columns.data() + plane * element_count(block) * x.dim(2), x.dim(2),
              image.data() + plane * y.size(2, y.rank()));
  }
  write_from(image, y);
}

}  // namespace

void add_fold_columns(Registry& registry) {
  constexpr DTypeSet summable = dtypes::numbers | DType::boolean;
  registry.add_operator({
      .name = "Col2Im",
      .inputs = {required("input", summable, 'T'), required("image_shape", DType::int64).value_dependent(),
                 required("block_shape", DType::int64).value_dependent()},
      .outputs = {required("output", summable, 'T')},
      .attributes = {optional_attribute("dilations", AttributeKind::integers),
                     optional_attribute("pads", AttributeKind::integers),
                     optional_attribute("strides", AttributeKind::integers)},
      .infer = infer_fold_columns,
      .reference =
          [](Launch& op) {
            dtypes::floats.contains(op.input(0).dtype) ? fold_columns<double>(op) : fold_columns<uint64_t>(op);
          },
  });
}

}  // namespace treadle
