#include "engines/cpu/products/formats.h"
#include "engines/cpu/products/kernels/families.h"

namespace treadle::cpu {

namespace {

// Whether the weights are packed, the input, residual and output are in this format, and all else is plain.
bool has_formats(const Node& node, const StorageFormat& format) {
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    const bool is_data = index == 0 || index == residual_input;
    const StorageFormat other = is_packed_input(node, index) ? packed_format(node) : StorageFormat{};
    if (node.input(index) != nullptr && node.input(index)->format != (is_data ? format : other)) return false;
  }
  return node.output()->format == format && !node.input(1)->format.is_plain();
}

}  // namespace

Verdict check_tuned_formats(const Node& node) {
  return is_channels_last(*node.input(0)) && has_formats(node, node.input(0)->format)
             ? Verdict::yes()
             : Verdict::no("needs packed weights and channels-last images");
}

Verdict check_linear_formats(const Node& node) {
  return has_formats(node, {}) ? Verdict::yes() : Verdict::no("needs packed weights, and all else plain");
}

void add_product_kernels(KernelTable& table) {
  add_linear_kernels(table);
  add_matrix_kernels(table);
  // Depthwise convolution comes before the general one, which would take it too.
  add_window_kernels(table);
  add_convolution_kernels(table);
  add_winograd_kernels(table);
  add_line_winograd_kernels(table);
  add_quantization_kernels(table);
}

}  // namespace treadle::cpu
