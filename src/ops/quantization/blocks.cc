// Weights of 2, 4 or 8 bits with a scale for each block, packed into bytes low bits first.
//
// BlockQuantizedMatMul multiplies A [..., K] by the transpose of such a matrix [N, K].
//   B            [N, blocks, bytes of a block], where K is cut into blocks of `block_size`
//   scales       [N, blocks]
//   zero_points  [N, blocks] in the type of A, or packed like the weights with each row filled up to whole bytes.
//                By default the middle of the range.
//   blocks       [K]: the block whose scale and zero point each column takes, if not its own
// An `accuracy_level` of 4 lets an engine round A to 8 bits, with a scale for each block.
// BlockQuantizedGather is Gather on such a tensor, and decodes only what it picks.
#include <utility>

#include "ops/definition.h"
#include "ops/neural/formula.h"
#include "ops/neural/matrix_product.h"
#include "ops/neural/shape_checks.h"

namespace treadle {
namespace {

int64_t checked_bits(const Inference& op) {
  const int64_t bits = op.attributes().integer("bits");
  op.require(bits == 2 || bits == 4 || bits == 8, "bits is {}, but must be 2, 4 or 8", bits);
  return bits;
}

void infer_block_product(Inference& op) {
  const int64_t bits = checked_bits(op);
  const int64_t depth = require_extent(op, "K");
  const Dim columns = require_extent(op, "N");
  const Dim block_size = require_extent(op, "block_size");
  op.require(block_size.value() % 8 == 0, "block_size is {}, but must be a multiple of 8", block_size);
  if (!all_ranks_known(op)) return;
  const Dim blocks = ceil_div(depth, block_size);
  require_size(op, 1, columns * blocks * floor_div(block_size * bits, 8));
  require_size(op, 2, columns * blocks);
  if (op.has_input(3))
    require_size(op, 3, columns * (op.input(3).dtype == DType::uint8 ? ceil_div(blocks * bits, 8) : blocks));
  if (op.has_input(4))
    op.require_at_most(depth, require_rank(op, 4, 1)[0], "blocks needs an entry for each of {} columns", depth);
  require_shape(op, 5, {columns});
  op.set_output(0, product_shape(op, op.input(0).shape, {depth, columns}));
}

Values decompose_block_product(Builder& graph, const Node& node) {
  const int64_t depth = node.attributes.integer("K");
  const int64_t bits = node.attributes.integer("bits");
  const int64_t block_size = node.attributes.integer("block_size");
  const int64_t blocks = divide_up(depth, block_size);
  const auto by_row = [&](Value* x) {
    return graph.add("Reshape", {x, graph.integers({node.attributes.integer("N"), -1})});
  };
  const auto unpacked = [&](Value* x, int64_t count) {
    return graph.add("Unpack", {by_row(x), graph.integer(count)}, {{"bits", bits}});
  };
  const auto first_columns = [&](Value* x) {
    return graph.add("Slice", {x, graph.integers({0}), graph.integers({depth}), graph.integers({-1})});
  };
  Value* block_of_column =
      node.input(4) != nullptr
          ? first_columns(node.input(4))
          : graph.add("Div", {graph.add("Range", {graph.integer(0), graph.integer(depth), graph.integer(1)}),
                              graph.integer(block_size)});
  const auto by_column = [&](Value* x) {
    return graph.add("Gather", {graph.cast(x, DType::float32), block_of_column}, {{"axis", 1}});
  };

  Value* zero_points = node.input(3);
  if (zero_points == nullptr) {
    zero_points = graph.scalar(1 << (bits - 1), DType::float32);
  } else {
    zero_points =
        by_column(zero_points->type.dtype == DType::uint8 ? unpacked(zero_points, blocks) : by_row(zero_points));
  }
  Value* codes = graph.cast(first_columns(unpacked(node.input(1), blocks * block_size)), DType::float32);
  Value* weights = graph.add("Mul", {graph.add("Sub", {codes, zero_points}), by_column(by_row(node.input(2)))});
  Value* y =
      graph.add("MatMul", {node.input(0), transpose_matrices(graph, graph.cast(weights, node.input(0)->type.dtype))});
  return {node.input(5) == nullptr ? y : graph.add("Add", {y, node.input(5)})};
}

// How many codes share one element of the data, along its last axis.
int64_t codes_per_element(DType dtype, const Attributes& attributes) {
  return dtype == DType::uint8 ? 8 / attributes.integer("bits") : 1;
}

void infer_block_gather(Inference& op) {
  checked_bits(op);
  Dims shape = require_rank_at_least(op, 0, 1);
  const int64_t rank = op.input(0).rank();
  const int64_t packing = codes_per_element(op.input(0).dtype, op.attributes());
  shape.back() = shape.back() * packing;
  const int64_t block_size = op.attributes().integer("block_size");
  op.require(block_size >= 0, "block_size is {}, but must not be negative", block_size);
  Dims blocks = shape;
  Dim& along_blocks = blocks[op.axis(op.attributes().integer("quantize_axis"), rank)];
  along_blocks = block_size == 0 ? 1 : ceil_div(along_blocks, block_size);
  Dims scales = require_rank(op, 2, rank);
  op.require_broadcasts_to(scales, blocks);
  scales.back() = ceil_div(scales.back(), packing);
  require_shape(op, 3, scales);

  const auto* gathered = shape.begin() + op.axis(op.attributes().integer("gather_axis"), rank);
  Dims output(std::as_const(shape).begin(), gathered);
  output.append(op.input(1).shape);
  output.append({gathered + 1, std::as_const(shape).end()});
  op.set_output(0, output);
}

// The element at `position`, where `packing` of them share a byte. An axis of size 1 broadcasts.
float code_at(const TensorView& tensor, const Shape& position, int64_t packing) {
  int64_t offset = 0;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.dim(axis) * (axis + 1 == tensor.rank() ? packing : 1);
    offset = offset * size + (size == 1 ? 0 : position[axis]);
  }
  if (packing == 1) return element_as<float>(tensor, offset);
  const int64_t bits = 8 / packing;
  return static_cast<float>(tensor.as<uint8_t>()[offset / packing] >> (offset % packing * bits) & ((1 << bits) - 1));
}

// The usual case, a table of embeddings: whole rows of a matrix, with blocks along them.
void decode_table_row(const Launch& op, int64_t row, int64_t packing, float middle, std::span<float> decoded) {
  const TensorView data = op.input(0);
  const int64_t width = std::ssize(decoded);
  const uint8_t* codes = data.as<uint8_t>() + row * data.dim(1);
  if (packing == 1) convert_elements(data.dtype, codes, DType::float32, decoded.data(), width);
  const int64_t bits = 8 / packing;
  for (int64_t byte = 0; packing > 1 && byte < data.dim(1); ++byte) {
    for (int64_t part = 0; part < packing; ++part)
      decoded[byte * packing + part] = static_cast<float>(codes[byte] >> (part * bits) & ((1 << bits) - 1));
  }
  const int64_t block_size = op.input(2).dim(1) == 1 ? width : op.attributes().integer("block_size");
  for (Shape block{row, 0}; block[1] * block_size < width; ++block[1]) {
    const float zero_point = op.input(3) ? code_at(op.input(3), block, packing) : middle;
    const float scale = code_at(op.input(2), block, 1);
    const int64_t first = block[1] * block_size;
    for (float& number : decoded.subspan(first, std::min(block_size, width - first)))
      number = (number - zero_point) * scale;
  }
}

void run_block_gather(Launch& op) {
  const Attributes& attributes = op.attributes();
  const TensorView data = op.input(0);
  const TensorView scales = op.input(2);
  const TensorView zero_points = op.input(3);
  const int64_t packing = codes_per_element(data.dtype, attributes);
  const int64_t gather_axis = (attributes.integer("gather_axis") + data.rank()) % data.rank();
  const int64_t block_axis = (attributes.integer("quantize_axis") + data.rank()) % data.rank();
  const int64_t block_size = attributes.integer("block_size");
  const float middle = data.dtype == DType::uint8 ? static_cast<float>(1 << (attributes.integer("bits") - 1)) : 0;
  const Elements<int64_t> indices(op.input(1));
  Shape picked = data.shape;
  picked.back() *= packing;
  const int64_t size = std::exchange(picked[gather_axis], op.input(1).size());
  // Unlike in Gather, an index that is out of range is defined to give zeros.
  const auto is_outside = [&](int64_t index) { return index < -size || index >= size; };
  if (data.rank() == 2 && gather_axis == 0 && block_axis == 1) {
    Scratch scratch(op);
    const std::span<float> decoded = scratch.take<float>(picked[1]);
    for (int64_t row = 0; row < picked[0]; ++row) {
      if (is_outside(indices[row])) {
        std::ranges::fill(decoded, 0);
      } else {
        decode_table_row(op, (indices[row] + size) % size, packing, middle, decoded);
      }
      Elements<float>(op.output(0)).write(row * picked[1], decoded);
    }
    return;
  }
  Shape position = picked;
  generate_elements<float>(op.output(0), [&](int64_t output) {
    for (int64_t axis = data.rank() - 1, rest = output; axis >= 0; rest /= picked[axis--])
      position[axis] = rest % picked[axis];
    const int64_t index = indices[position[gather_axis]];
    if (is_outside(index)) return 0.0F;
    position[gather_axis] = index < 0 ? index + size : index;
    const float code = code_at(data, position, packing);
    position[block_axis] = block_size == 0 || scales.dim(block_axis) == 1 ? 0 : position[block_axis] / block_size;
    if (scales.dim(-1) == 1) position.back() = 0;
    return (code - (zero_points ? code_at(zero_points, position, packing) : middle)) * code_at(scales, position, 1);
  });
}

Dim block_gather_scratch(const Inference& op) {
  return scratch_for<float>(op.input(0).dim(-1) * codes_per_element(op.input(0).dtype, op.attributes()));
}

}  // namespace

void add_block_quantization(Registry& registry) {
  registry.add_operator({
      .name = "BlockQuantizedMatMul",
      .inputs = {required("A", dtypes::floats, 'T'), required("B", DType::uint8),
                 required("scales", dtypes::floats, 'T'), optional("zero_points", dtypes::floats | DType::uint8),
                 optional("blocks", DType::int32), optional("bias", dtypes::floats, 'T')},
      .outputs = {required("Y", dtypes::floats, 'T')},
      .attributes = {required_attribute("K", AttributeKind::integer),
                     required_attribute("N", AttributeKind::integer),
                     {"bits", 4},
                     {"accuracy_level", 0},
                     required_attribute("block_size", AttributeKind::integer)},
      .infer = infer_block_product,
      .decompose = decompose_block_product,
      .accepts_unknown_rank = true,
      .is_heavy = true,
  });
  constexpr DTypeSet codes = dtypes::narrow_integers | dtypes::narrow_floats | DType::uint8;
  registry.add_operator({
      .name = "BlockQuantizedGather",
      .inputs = {required("data", codes, 'Q'), required("indices", dtypes::indices),
                 required("scales", dtypes::floats, 'T'), optional("zero_points", codes, 'Q')},
      .outputs = {required("output", dtypes::floats, 'T')},
      .attributes = {{"bits", 4}, {"block_size", 128}, {"gather_axis", 0}, {"quantize_axis", 1}},
      .infer = infer_block_gather,
      .reference = run_block_gather,
      .scratch = block_gather_scratch,
  });
}

}  // namespace treadle
