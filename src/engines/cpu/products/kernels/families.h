// What the kernels of this folder share, and the functions that list them.
#pragma once

#include "engines/cpu/kernel_table.h"
#include "engines/cpu/products/gemm.h"

namespace treadle::cpu {

// The argument block of a product with the inputs of a fused one.
template <class Parameters>
struct ProductArgs {
  const Parameters* parameters;
  const float* input;
  const float* weights;
  const float* bias;
  const float* residual;
  float* output;
  float* workspace;
  void* thread_workspaces;
};

inline constexpr size_t residual_input = 3;
inline constexpr int64_t float_bytes = sizeof(float);

// A kernel that takes `ProductArgs`, with null for the inputs that the node's operator does not have.
class ProductKernel : public Kernel {
 public:
  explicit ProductKernel(const Node& node) : slot_count_(node.definition().inputs.size()) {}

  std::string args_format() const override {
    std::string format = "{t}";
    for (size_t slot = 0; slot <= residual_input; ++slot) {
      format += slot < slot_count_ ? "{i" + std::to_string(slot) + "}" : "{#0}";
    }
    return format + "{o0}{ws0}{ws1}";
  }

 private:
  size_t slot_count_;
};

// None for an operator that is not fused.
inline Activation activation_of(const Node& node) {
  return node.attributes.has("activation") ? Activation::of(node.attributes) : Activation{};
}

// Accepts a convolution whose weights are packed and whose images are all channels last.
Verdict check_tuned_formats(const Node& node);
// Accepts a linear layer whose weights are packed.
Verdict check_linear_formats(const Node& node);

void add_linear_kernels(KernelTable& table);
void add_matrix_kernels(KernelTable& table);
void add_window_kernels(KernelTable& table);
void add_convolution_kernels(KernelTable& table);
void add_winograd_kernels(KernelTable& table);
void add_line_winograd_kernels(KernelTable& table);
void add_quantization_kernels(KernelTable& table);

}  // namespace treadle::cpu
