#include "engines/cpu/products/formats.h"
#include "engines/cpu/products/kernels/families.h"

namespace treadle::cpu {

Verdict check_tuned_formats(const Node& node) {
  const Value* bias = node.input(2);
  const Value* residual = node.input(residual_input);
  if (is_channels_last(*node.input(0)) && is_channels_last(*node.output()) &&
      (residual == nullptr || is_channels_last(*residual)) && (bias == nullptr || bias->format.is_plain()) &&
      !node.input(1)->format.is_plain() && node.input(1)->format == packed_format(node)) {
    return Verdict::yes();
  }
  return Verdict::no("needs packed weights and channels-last images");
}

void add_product_kernels(KernelTable& table) {
  add_matrix_kernels(table);
  // Depthwise convolution comes before the general one, which would take it too.
  add_window_kernels(table);
  add_convolution_kernels(table);
  add_winograd_kernels(table);
  add_line_winograd_kernels(table);
  add_quantization_kernels(table);
}

}  // namespace treadle::cpu
