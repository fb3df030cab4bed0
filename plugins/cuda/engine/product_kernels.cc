// MatMul, and the linear layer with its epilogue.
#include <algorithm>

#include "engine/kernel_table.h"
#include "engine/optimizer.h"
#include "engine/product_setup.h"
#include "engine/tiling.h"

namespace treadle::cuda {
namespace {

// One call of the library takes a batch with one stride for each operand. Further axes of the batch are looped over.
struct ProductBatches {
  Product product;
  Space batches;
  PerAxis a_strides;
  PerAxis b_strides;
};

// In matrices, for each axis of the output's batch.
Shape batch_strides(const TensorView& operand, size_t batch_rank) {
  const auto batch = operand.shape.first(std::max<int64_t>(operand.rank() - 2, 0));
  return broadcast_strides(batch, strides_of(batch), batch_rank);
}

void tile_product(const Product& setup, Tiling& tiling) {
  const TensorView a = tiling.input(0);
  const TensorView b = tiling.input(1);
  const auto batch = tiling.output(0).shape.first(std::max({a.rank(), b.rank(), int64_t{2}}) - 2);
  auto& all = tiling.parameters<ProductBatches>();
  Product& product = all.product = setup;
  product.rows = a.rank() == 1 ? 1 : a.dim(-2);
  product.depth = a.dim(-1);
  product.columns = b.rank() == 1 ? 1 : b.dim(product.is_b_transposed ? -2 : -1);
  all.batches = space_for(batch, {{strides_of(batch)},
                                  {batch_strides(a, batch.size()), all.a_strides},
                                  {batch_strides(b, batch.size()), all.b_strides}});
  if (all.batches.rank > 0 && all.a_strides[0] == 1 && all.b_strides[0] == 0) {
    // Matrices that share their right operand are one tall matrix.
    product.rows *= all.batches.sizes[0];
  } else if (all.batches.rank > 0) {
    product.batch = all.batches.sizes[0];
    product.a_stride = all.a_strides[0] * product.rows * product.depth;
    product.b_stride = all.b_strides[0] * product.depth * product.columns;
  }
  tiling.set_workspace(Product::workspace_bytes);
}

void launch_products(Launch& launch) {
  const auto& all = tiled<ProductBatches>(launch);
  Product product = all.product;
  product.workspace = workspace_of(launch);
  product.epilogue.bias = launch.input(2).data;
  product.epilogue.residual = launch.input(3).data;
  const TensorView a = launch.input(0);
  const int64_t rows = a.rank() == 1 ? 1 : a.dim(-2);
  for (int64_t matrix = 0; matrix < all.batches.count; matrix += std::max<int64_t>(all.batches.sizes[0], 1)) {
    product.a = element_at(a, all.batches.offset(matrix, all.a_strides) * rows * product.depth);
    product.b =
        element_at(launch.input(1), all.batches.offset(matrix, all.b_strides) * product.depth * product.columns);
    product.result = element_at(launch.output(0), matrix * rows * product.columns);
    queue(launch, product);
  }
}

KernelParts build_product(const Node& node, const Precision& precision) {
  Product product = product_for(node, precision);
  product.is_b_transposed = node.op() == linear_operator && node.attributes.flag("transposed");
  return {.tile = std::bind_front(tile_product, product),
          .launch = launch_products,
          .workspace_bytes = Product::workspace_bytes};
}

}  // namespace

void add_product_kernels(KernelTable& table) {
  for (const char* op : {"MatMul", linear_operator})
    table.push_back({op, real_types, build_product, Layouts::plain, check_product});
}

}  // namespace treadle::cuda
