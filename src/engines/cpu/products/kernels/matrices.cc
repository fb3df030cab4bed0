// MatMul and Gemm, which pack their second operand as they go, unless either is a vector.
#include "engines/cpu/products/block.h"
#include "engines/cpu/products/kernels/families.h"
#include "engines/cpu/products/part.h"
#include "engines/cpu/products/vector_products.h"

namespace treadle::cpu {
namespace {

// Strides count matrices, and are 0 for an operand that is broadcast.
struct BatchAxis {
  int64_t size;
  int64_t left_stride;
  int64_t right_stride;
};

struct BatchedProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t batch;
  int64_t row_parts;
  // The columns of a piece.
  int64_t strip;
  // Innermost first.
  std::array<BatchAxis, max_rank> axes;
  int64_t rank;
};

class MatMulKernel : public ProductKernel {
 public:
  MatMulKernel(const Node& node, InstructionSet set)
      : ProductKernel(node),
        set_(set),
        vector_products_(vector_products(set)),
        is_transposed_(node.op() == "Gemm" && node.attributes.flag("transB")) {
    const Type& left = node.input(0)->type;
    if (left.rank() > 0) depth_ = left.dim(-1);
  }

  WorkspaceBound workspace_bound() const override { return {.per_thread = depth_ * (strip_columns * float_bytes)}; }

  void tile(Tiling& tiling) const override {
    const TensorView left = tiling.input(0);
    const TensorView right = tiling.input(1);
    auto& plan = tiling.parameters<BatchedProduct>();
    plan.rows = left.rank() == 1 ? 1 : left.dim(-2);
    plan.depth = left.dim(-1);
    plan.columns = right.rank() == 1 ? 1 : right.dim(is_transposed_ ? -2 : -1);
    plan.batch = 1;
    int64_t left_matrices = 1;
    int64_t right_matrices = 1;
    for (int64_t back = 3; back <= std::max(left.rank(), right.rank()); ++back) {
      const int64_t left_size = back <= left.rank() ? left.dim(-back) : 1;
      const int64_t right_size = back <= right.rank() ? right.dim(-back) : 1;
      if (plan.batch == 1 && right_size == 1) {
        // Matrices that meet the same right operand are one taller matrix.
        plan.rows *= left_size;
        continue;
      }
      const int64_t size = std::max(left_size, right_size);
      plan.axes[plan.rank++] = {size, left_size == 1 ? 0 : left_matrices, right_size == 1 ? 0 : right_matrices};
      plan.batch *= size;
      left_matrices *= left_size;
      right_matrices *= right_size;
    }
    plan.strip = plan.rows == 1 && !is_transposed_ ? unpacked_strip_columns : strip_columns;
    // Each part of the rows packs its own copy of the strip, so they are cut only if threads would idle.
    const int64_t strips = plan.batch * divide_up(plan.columns, plan.strip);
    const int64_t threads = tiling.thread_count();
    plan.row_parts = strips >= 4 * threads || strips % threads == 0 ? 1 : std::min(threads, divide_up(plan.rows, 32));
    tiling.set_workspace(0, packed_size(plan.depth, std::min(plan.columns, strip_columns)) * float_bytes);
  }

  void launch(Launch& launch) const override {
    const auto& args = launch.args<ProductArgs<BatchedProduct>>();
    const BatchedProduct& plan = *args.parameters;
    const int64_t pieces = plan.batch * divide_up(plan.columns, plan.strip) * plan.row_parts;
    const int64_t piece_work = std::max(plan.rows / plan.row_parts, tile_rows) *
                               packed_size(plan.depth + 1, std::min(plan.columns, plan.strip));
    launch.threads().run_ranges(
        pieces, divide_up(least_piece_work, piece_work), [&](int64_t begin, int64_t end, int thread) {
          auto* panels = reinterpret_cast<float*>(launch.thread_workspace(args.thread_workspaces, thread));
          for (int64_t piece = begin; piece < end; ++piece) {
            if (thread == 0 && piece_work > least_piece_work) launch.check_cancelled();
            compute_piece(args, piece, panels);
          }
        });
  }

 private:
  static constexpr int64_t strip_columns = 2 * block_columns;
  // Long enough for the processor to fetch ahead along each row.
  static constexpr int64_t unpacked_strip_columns = 512;

  void compute_piece(const ProductArgs<BatchedProduct>& args, int64_t piece, float* panels) const {
    const BatchedProduct& plan = *args.parameters;
    const int64_t strips = divide_up(plan.columns, plan.strip);
    const int64_t column = piece % strips * plan.strip;
    const Part rows = Part::of(plan.rows, plan.row_parts, piece / strips % plan.row_parts);
    const int64_t matrix = piece / strips / plan.row_parts;
    int64_t left = 0;
    int64_t right = 0;
    for (int64_t axis = 0, rest = matrix; rest > 0; rest /= plan.axes[axis++].size) {
      left += rest % plan.axes[axis].size * plan.axes[axis].left_stride;
      right += rest % plan.axes[axis].size * plan.axes[axis].right_stride;
    }
    const int64_t columns = std::min(plan.strip, plan.columns - column);
    const int64_t column_stride = is_transposed_ ? plan.depth : 1;
    const float* input = args.input + (left * plan.rows + rows.begin) * plan.depth;
    const float* weights = args.weights + right * plan.depth * plan.columns + column * column_stride;
    const float* bias = args.bias != nullptr ? args.bias + column : nullptr;
    float* output = args.output + (matrix * plan.rows + rows.begin) * plan.columns + column;
    if (plan.columns == 1 && bias == nullptr) {
      return vector_products_.dot_rows({weights, input, plan.depth, plan.depth, rows.size(), nullptr, output});
    }
    if (plan.rows == 1) {
      const int64_t row_stride = is_transposed_ ? plan.depth : plan.columns;
      const auto compute = is_transposed_ ? vector_products_.dot_rows : vector_products_.combine_rows;
      return compute({input, weights, row_stride, plan.depth, columns, bias, output});
    }
    pack_panels(set_, weights, plan.depth, columns, is_transposed_ ? 1 : plan.columns, column_stride, panels);
    Product product = Product::of_matrices(rows.size(), plan.depth, columns);
    product.row_axes.back().output_stride = plan.columns;
    product.input = input;
    product.weights = panels;
    product.bias = bias;
    product.output = output;
    multiply(set_, product, Threads(1));
  }

  InstructionSet set_;
  VectorProducts vector_products_;
  bool is_transposed_;
  Dim depth_ = 0;
};

// Any other Gemm is decomposed, and its parts come back here.
Verdict check_gemm(const Node& node) {
  const Attributes& attributes = node.attributes;
  if (attributes.flag("transA") || attributes.real("alpha") != 1) return Verdict::no("takes neither transA nor alpha");
  if (const Value* bias = node.input(2)) {
    const Type& output = node.output()->type;
    if (attributes.real("beta") != 1 || bias->type.rank() != 1 || !output.has_rank ||
        bias->type.dim(0) != output.dim(-1)) {
      return Verdict::no("takes only a C with one number for each column, and no beta");
    }
  }
  return check_plain_formats(node);
}

}  // namespace

void add_matrix_kernels(KernelTable& table) {
  table.push_back({"MatMul", DType::float32, check_plain_formats, build_kernel<MatMulKernel>});
  table.push_back({"Gemm", DType::float32, check_gemm, build_kernel<MatMulKernel>});
}

}  // namespace treadle::cpu
