// Products with weights that are quantised in blocks.
#include "base/arithmetic.h"
#include "engines/cpu/products/rewrites/quantized_products.h"
#include "ops/fused_product/quantized_weights.h"

namespace treadle::cpu {
namespace {

bool is_constant_or_absent(const Value* value) { return value == nullptr || value->is_constant(); }

// The same bytes under another type and shape.
Tensor reinterpreted(const Tensor& tensor, DType dtype, Shape shape) {
  if (reinterpret_cast<uintptr_t>(tensor.data()) % size_of(dtype) == 0) {
    return Tensor::borrow(dtype, std::move(shape), tensor.data(), std::make_shared<Tensor>(tensor));
  }
  const auto aligned = std::make_shared<Tensor>(tensor.clone());
  return Tensor::borrow(dtype, std::move(shape), aligned->data(), aligned);
}

// [columns, blocks] as floats. In bytes they are packed like the weights, with each row filled up.
Tensor block_zero_points(const Tensor& zero_points, int64_t columns, int64_t blocks, int64_t bits) {
  if (zero_points.dtype() != DType::uint8 || bits == 8)
    return Tensor::of({columns, blocks}, read_as<float>(zero_points));
  const std::span<uint8_t> bytes = zero_points.values<uint8_t>();
  Reals values;
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t block = 0; block < blocks; ++block) {
      values.push_back(static_cast<float>(bytes[column * divide_up(blocks, 2) + block / 2] >> (block % 2 * 4) & 15));
    }
  }
  return Tensor::of({columns, blocks}, values);
}

Value* replace_block_product(const Match& match, Builder& graph) {
  const Attributes& attributes = match.root().attributes;
  const int64_t columns = attributes.integer("N");
  const int64_t depth = attributes.integer("K");
  const int64_t bits = attributes.integer("bits");
  const int64_t block_size = attributes.integer("block_size");
  const DType dtype = bits == 4 ? DType::uint32 : DType::uint8;
  Value* codes = graph.constant(reinterpreted(match["codes"]->constant(), dtype, {columns, depth / codes_in(dtype)}));
  Value* scales = graph.constant(match["scales"]->constant().reshaped({columns, depth / block_size}));
  Value* zero_points = match["zero_points"];
  if (zero_points != nullptr) {
    zero_points = graph.constant(block_zero_points(zero_points->constant(), columns, depth / block_size, bits));
  }
  return graph.add(
      "QuantizedLinear", {match["x"], codes, match["bias"], nullptr, scales, zero_points},
      {{"transposed", 1}, {"block_size", block_size}, {"may_round_input", attributes.integer("accuracy_level") == 4}});
}

}  // namespace

Verdict check_block_product(const Node& node) {
  if (!node.input(1)->is_constant() || !node.input(2)->is_constant() || !is_constant_or_absent(node.input(3)) ||
      node.input(4) != nullptr) {
    return Verdict::no("needs constant weights, with their blocks in order");
  }
  if (node.attributes.integer("bits") == 2 ||
      node.attributes.integer("K") % node.attributes.integer("block_size") != 0) {
    return Verdict::no("needs whole blocks of 4 or 8 bits");
  }
  return check_plain_formats(node);
}

Rewrite block_product_rewrite() {
  using pattern::maybe;
  return {
      .name = "block_product",
      .pattern = pattern::op("BlockQuantizedMatMul",
                             {"x", "codes", "scales", maybe("zero_points"), maybe("blocks"), maybe("bias")}),
      .when = [](const Match& match) { return check_block_product(match.root()).accepted; },
      .replace = replace_block_product,
  };
}

}  // namespace treadle::cpu
